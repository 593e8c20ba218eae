// Turns ONNX nodes into the graph's own ops.
#pragma once

#include <onnx-ml.pb.h>

#include <functional>
#include <optional>

#include "compiler/ir/graph.h"

namespace hexane {

// A node whose first input is float and whose only used output is the first.
struct OnnxNode {
  const onnx::NodeProto& proto;
  std::string name;
  std::vector<std::optional<ValueId>> inputs;  // by position; none where ONNX leaves one out
  std::function<Shape()> infer_shape;          // asks ONNX Runtime
};

// Either the value that now stands for the node's output, or why it cannot be lifted.
using Lifted = std::variant<ValueId, std::string>;

// `node_names` names any further nodes that it takes.
Lifted lift(const OnnxNode& node, Graph& graph, Names& node_names);

bool has_lifter(const onnx::NodeProto& node);

// Such a node lifts whatever the type of its first input.
bool only_reshapes(const onnx::NodeProto& node);

}  // namespace hexane
