// Brings LSTM and GRU nodes to one form.
#include "compiler/import/onnx/source.h"

namespace hexane {
namespace {

bool is_recurrent_layer(const onnx::NodeProto& node) { return type_of(node) == "LSTM" || type_of(node) == "GRU"; }

// Exporters spell these out, and a node that keeps one is opaque.
bool states_default(const onnx::NodeProto& node, const onnx::AttributeProto& attribute) {
  const std::string& name = attribute.name();
  if (name == "layout" || name == "input_forget") return attribute.i() == 0;
  if (name == "activation_alpha" || name == "activation_beta") return attribute.floats().empty();
  const int period = node.op_type() == "LSTM" ? 3 : 2;
  for (int i = 0; i < attribute.strings_size(); ++i) {
    if (attribute.strings(i) != (i % period == 0 ? "Sigmoid" : "Tanh")) return false;
  }
  return name == "activations";
}

void erase_attributes(onnx::NodeProto& node, auto test) {
  auto& attributes = *node.mutable_attribute();
  attributes.erase(std::remove_if(attributes.begin(), attributes.end(), test), attributes.end());
}

// The Transposes around a node whose batches come first, which then has its steps first.
std::vector<onnx::NodeProto> with_steps_first(onnx::NodeProto& node, Names& names) {
  std::vector<onnx::NodeProto> transposes;
  for (const int position : {0, 5, 6}) {
    if (position >= node.input_size() || node.input(position).empty()) continue;
    const std::string inner = names.unique(node.input(position) + "/Transpose");
    transposes.push_back(make_node("Transpose", {node.input(position)}, inner, {{"perm", Shape{1, 0, 2}}}));
    node.set_input(position, inner);
  }
  for (int position = 0; position < node.output_size(); ++position) {
    if (node.output(position).empty()) continue;
    const std::string inner = names.unique(node.output(position) + "/Transpose");
    const Shape order = position == 0 ? Shape{2, 0, 1, 3} : Shape{1, 0, 2};
    transposes.push_back(make_node("Transpose", {inner}, node.output(position), {{"perm", order}}));
    node.set_output(position, inner);
  }
  erase_attributes(node, [](const onnx::AttributeProto& attribute) { return attribute.name() == "layout"; });
  return transposes;
}

}  // namespace

void normalise_recurrent_layers(onnx::GraphProto& graph, Names& names) {
  std::vector<onnx::NodeProto> added;
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for_each_node(node, [](onnx::NodeProto& inner) {
      if (is_recurrent_layer(inner))
        erase_attributes(inner,
                         [&](const onnx::AttributeProto& attribute) { return states_default(inner, attribute); });
    });
    if (is_recurrent_layer(node) && integer_attribute(node, "layout", 0) == 1)
      std::ranges::move(with_steps_first(node, names), std::back_inserter(added));
  }
  graph.mutable_node()->Add(added.begin(), added.end());
}

}  // namespace hexane
