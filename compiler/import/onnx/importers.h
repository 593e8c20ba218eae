// Imports the ONNX nodes that become other ops, or ops whose forms are the graph's own: Conv, Linear, pools, Reshape.
#pragma once

#include <onnx-ml.pb.h>

#include <functional>
#include <optional>
#include <variant>

#include "compiler/ir/graph.h"

namespace hexane {

// A node whose first input is float and whose only used output is the first.
struct OnnxNode {
  const onnx::NodeProto& proto;
  std::string name;
  const Attributes& attributes;
  std::vector<std::optional<ValueId>> inputs;  // by position; none where ONNX leaves one out
  std::function<Shape()> infer_shape;          // asks ONNX Runtime
};

// Either the value that now stands for the node's output, or why it cannot be imported so.
using Imported = std::variant<ValueId, std::string>;

// `node_names` names any further nodes that it takes.
Imported import_node(const OnnxNode& node, Graph& graph, Names& node_names);

bool has_importer(const onnx::NodeProto& node);

// Such a node is imported whatever the type of its first input.
bool only_reshapes(const onnx::NodeProto& node);

}  // namespace hexane
