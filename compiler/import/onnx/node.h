// Between ONNX's nodes and the graph's opaque ones.
#pragma once

#include <onnx-ml.pb.h>

#include <functional>

#include "compiler/ir/graph.h"

namespace hexane {

// Those that are numbers or text.
Attributes read_attributes(const onnx::NodeProto& proto);

// It has no name or values yet. Every input and output that has a name is a kValue.
Node read_opaque(const onnx::NodeProto& proto);

// Gives the node details of its own, since its copies share the old ones.
OnnxDetails& edit_details(Node& node);

void write_attributes(const Attributes& attributes, onnx::NodeProto& proto);

// `inputs` and `outputs` name the node's values, and `spare_name` its unused outputs.
void write_opaque(const Node& node, std::span<const std::string> inputs, std::span<const std::string> outputs,
                  const std::function<std::string()>& spare_name, onnx::NodeProto& proto);

onnx::NodeProto make_node(const std::string& type, const std::vector<std::string>& inputs, const std::string& output,
                          const Attributes& attributes = {});

// Calls `visit` with the node, and then with each node of its subgraphs.
void for_each_node(onnx::NodeProto& node, const std::function<void(onnx::NodeProto&)>& visit);

// Calls `visit` with every name of a value in the node and in its subgraphs.
void for_each_name(onnx::NodeProto& node, const std::function<void(std::string&)>& visit);

}  // namespace hexane
