#include "compiler/ir/graph.h"

#include "runtime/base/error.h"

namespace hexane {
namespace {

using Slot = ops::Onnx::Slot;

std::optional<ValueId> value_at(size_t position, std::span<const Slot> slots, std::span<const ValueId> ids) {
  if (position < slots.size() && slots[position] != Slot::kValue) return std::nullopt;
  if (position < slots.size() && slots.size() == ids.size()) return ids[position];  // as for a wide Concat or Split
  const auto has_no_value = [](Slot slot) { return slot == Slot::kOmitted || slot == Slot::kUnused; };
  const size_t index = position - std::ranges::count_if(slots.first(std::min(position, slots.size())), has_no_value);
  return index < ids.size() ? std::optional(ids[index]) : std::nullopt;
}

}  // namespace

std::string Node::type() const {
  return std::visit([](const auto& kind) { return kind.type(); }, op);
}

ops::Attributes Node::attributes() const {
  return std::visit([](const auto& kind) { return kind.attributes(); }, op);
}

bool Node::selects() const {
  if (const auto* onnx = std::get_if<ops::Onnx>(&op)) return onnx->selects();
  return std::visit([](const auto& kind) { return kind.kSelects; }, op);
}

bool Node::absorbs_relu() const {
  return std::visit([](const auto& kind) { return kind.kAbsorbsRelu; }, op);
}

bool Node::keeps_gains() const {
  return std::visit([](const auto& kind) { return kind.kKeepsGains; }, op);
}

std::optional<ValueId> Node::onnx_input(size_t position) const {
  const auto* onnx = std::get_if<ops::Onnx>(&op);
  if (onnx == nullptr) return value_at(position, {}, inputs);
  return value_at(position, onnx->input_slots, std::span(inputs).first(inputs.size() - onnx->captures.size()));
}

std::optional<ValueId> Node::onnx_output(size_t position) const {
  const auto* onnx = std::get_if<ops::Onnx>(&op);
  return value_at(position, onnx != nullptr ? onnx->output_slots : std::span<const Slot>(), outputs);
}

std::string Node::description() const { return formatted("node '{}' ({})", name, type()); }

ValueId Graph::add_value(Value value) {
  within(formatted("'{}'", value.name), [&] { return value.bytes(); });  // checks the type and the limits
  names.reserve(value.name);
  values.push_back(std::move(value));
  return values.size() - 1;
}

ValueId Graph::add_constant(const std::string& name_wish, Tensor tensor) {
  TensorSpec spec{names.unique(name_wish), tensor.type(), tensor.shape()};
  return add_value({std::move(spec), std::make_shared<Tensor>(std::move(tensor))});
}

void Graph::replace_weights(Node& node, Tensor weights, Tensor bias) {
  node.inputs[1] = add_constant(node.name + "/weights", std::move(weights));
  node.inputs[2] = add_constant(node.name + "/bias", std::move(bias));
}

ValueId Graph::add_node(std::string name, ops::Any op, std::vector<ValueId> node_inputs, std::string output_name) {
  const Shape shape = std::visit(
      [&](const auto& kind) -> Shape {
        if constexpr (requires { kind.infer({}); }) {
          return kind.infer(shapes(node_inputs));
        } else {
          fail("only ONNX Runtime can infer the outputs of {}", kind.type());
        }
      },
      op);
  const ValueId output = add_value({{std::move(output_name), values[node_inputs[0]].type, shape}});
  nodes.push_back({std::move(name), std::move(op), std::move(node_inputs), {output}});
  return output;
}

ValueId Graph::add_onnx_node(std::string name, ops::Onnx op, std::vector<ValueId> node_inputs, TensorSpec output) {
  const ValueId id = add_value({std::move(output)});
  nodes.push_back({std::move(name), std::move(op), std::move(node_inputs), {id}});
  return id;
}

std::vector<Shape> Graph::shapes(const std::vector<ValueId>& ids) const {
  std::vector<Shape> result;
  result.reserve(ids.size());
  for (const ValueId id : ids) result.push_back(values[id].shape);
  return result;
}

std::vector<TensorSpec> Graph::specs(const std::vector<ValueId>& ids) const {
  std::vector<TensorSpec> result;
  result.reserve(ids.size());
  for (const ValueId id : ids) result.push_back(values[id]);
  return result;
}

int64_t Graph::macs(const Node& node) const {
  return std::visit([&](const auto& kind) { return kind.macs(shapes(node.inputs), values[node.outputs[0]].shape); },
                    node.op);
}

std::optional<Channels> channels_of(const Graph& graph, const Node& node) {
  return std::visit(
      [&]<typename Kind>(const Kind& kind) -> std::optional<Channels> {
        if constexpr (std::derived_from<Kind, ops::Weighted>) {
          const Shape& input = graph.values[node.inputs[0]].shape;
          const Shape& output = graph.values[node.outputs[0]].shape;
          const size_t from = kind.input_channel_axis(input);
          const size_t to = kind.output_channel_axis(output);
          return Channels{ops::split_at(input, from),
                          ops::split_at(output, to),
                          from,
                          to,
                          static_cast<uint32_t>(kind.groups),
                          static_cast<size_t>(element_count(std::span(graph.values[node.inputs[1]].shape).subspan(1)))};
        } else {
          return std::nullopt;
        }
      },
      node.op);
}

bool Node::is_pointwise() const {
  if (const auto* onnx = std::get_if<ops::Onnx>(&op)) return onnx->is_pointwise() && outputs.size() == 1;
  return std::holds_alternative<ops::Add>(op) || std::holds_alternative<ops::Relu>(op);
}

}  // namespace hexane
