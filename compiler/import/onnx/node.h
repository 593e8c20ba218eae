// Between ONNX's nodes and ops::Onnx.
#pragma once

#include <onnx-ml.pb.h>

#include <functional>

#include "compiler/ir/ops.h"

namespace hexane {

// Every input and output that has a name is a kValue.
ops::Onnx read_op(const onnx::NodeProto& proto);

// `inputs` and `outputs` name the node's values, and `spare_name` its unused outputs.
void write_op(const ops::Onnx& op, std::span<const std::string> inputs, std::span<const std::string> outputs,
              const std::function<std::string()>& spare_name, onnx::NodeProto& proto);

onnx::NodeProto make_node(const std::string& type, const std::vector<std::string>& inputs, const std::string& output,
                          const ops::Onnx::Settings& settings = {});

// Calls `visit` with the node, and then with each node of its subgraphs.
void for_each_node(onnx::NodeProto& node, const std::function<void(onnx::NodeProto&)>& visit);

// Calls `visit` with every name of a value in the node and in its subgraphs.
void for_each_name(onnx::NodeProto& node, const std::function<void(std::string&)>& visit);

}  // namespace hexane
