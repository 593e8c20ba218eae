// Reading, writing and walking ONNX's protobuf messages.
#pragma once

#include <onnx-ml.pb.h>

#include <functional>

#include "compiler/ir/graph.h"

namespace hexane {

// ONNX Runtime refuses an IR version newer than itself, and nothing that we write needs more than this.
constexpr int kExportedIrVersion = 10;
constexpr const char* kMicrosoftDomain = "com.microsoft";

using Strings = std::vector<std::string>;
using NodeProtos = std::vector<const onnx::NodeProto*>;

inline const onnx::AttributeProto* find_attribute(const onnx::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &onnx::AttributeProto::name);
  return found != node.attribute().end() ? &*found : nullptr;
}

inline int64_t integer_attribute(const onnx::NodeProto& node, std::string_view name, int64_t fallback) {
  const auto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->i() : fallback;
}

inline std::string text_attribute(const onnx::NodeProto& node, std::string_view name) {
  const auto* attribute = find_attribute(node, name);
  return attribute != nullptr ? attribute->s() : "";
}

// Empty if the input is left out.
inline std::string input_at(const onnx::NodeProto& node, int position) {
  return position < node.input_size() ? node.input(position) : "";
}

// The op type, after its domain unless that is the standard one: "com.microsoft.Gelu".
inline std::string type_of(const onnx::NodeProto& node) {
  return node.domain().empty() ? node.op_type() : node.domain() + "." + node.op_type();
}
void set_type(const std::string& type, onnx::NodeProto& node);

inline bool is_random(const onnx::NodeProto* node) {
  return node->op_type().starts_with("Random") || node->op_type() == "Multinomial" || node->op_type() == "Bernoulli";
}

// Only attributes that are numbers or text are read.
Attributes read_attributes(const onnx::NodeProto& proto);
void write_attributes(const Attributes& attributes, onnx::NodeProto& node);
onnx::AttributeProto& add_attribute(onnx::NodeProto& node, const std::string& name,
                                    onnx::AttributeProto::AttributeType type);

onnx::NodeProto make_node(const std::string& type, const Strings& inputs, const std::string& output,
                          const Attributes& attributes = {});

// Calls `visit` with the node, and then with each node of its subgraphs.
void for_each_node(onnx::NodeProto& node, const std::function<void(onnx::NodeProto&)>& visit);

// Calls `visit` with every name of a value in the node and in its subgraphs.
void for_each_name(onnx::NodeProto& node, const std::function<void(std::string&)>& visit);

// The values that a node reads: its inputs, then the outer values that its subgraphs capture.
Strings names_read_by(const onnx::NodeProto& node);

// The nodes that the outputs depend on, in topological order, and otherwise in the file's order.
NodeProtos needed_nodes(const onnx::GraphProto& graph);

// A subgraph with new names for the values that its nodes define, so that it can be inlined.
onnx::GraphProto with_fresh_names(const onnx::GraphProto& graph, Names& names);

// A dimension that is not fixed reads as -1.
TensorSpec declared_spec(const onnx::ValueInfoProto& value);
void declare(const TensorSpec& spec, onnx::ValueInfoProto& proto);

void add_opset(onnx::ModelProto& model, const std::string& domain, int version);

// For a model with EPContext nodes. ONNX Runtime inlines the ops that it has no kernel for, and then offers their parts
// to Qualcomm's plugin, which would compile them at every load. An unused function makes it inline them beforehand.
void force_early_inlining(onnx::ModelProto& model);

// Fails beyond ONNX's limit of 2 GB.
std::vector<uint8_t> serialised(const onnx::ModelProto& model);

}  // namespace hexane
