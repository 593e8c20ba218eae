#include "compiler/ir/graph.h"

#include "runtime/base/error.h"

namespace hexane {
namespace {

std::optional<ValueId> value_at(size_t position, std::span<const Slot> slots, std::span<const ValueId> ids) {
  if (position < slots.size() && slots[position] != Slot::kValue) return std::nullopt;
  if (position < slots.size() && slots.size() == ids.size()) return ids[position];  // as for a wide Concat or Split
  const auto has_no_value = [](Slot slot) { return slot == Slot::kOmitted || slot == Slot::kUnused; };
  const size_t index = position - std::ranges::count_if(slots.first(std::min(position, slots.size())), has_no_value);
  return index < ids.size() ? std::optional(ids[index]) : std::nullopt;
}

DataType output_type(const Graph& graph, const Node& node) {
  if (node.is(Trait::kGivesBools)) return DataType::kBool;
  if (node.op == Op::kCast) return static_cast<DataType>(node.attributes.integer("to", 0));
  return graph.values[node.op == Op::kWhere ? node.inputs.back() : node.inputs.front()].type;
}

}  // namespace

InputRole Node::role(size_t input) const {
  if (has_subgraphs() || (input > 0 && is(Trait::kTakesParameters))) return InputRole::kParameter;
  if (input > 0 && is(Trait::kTakesWeights)) return input == 1 ? InputRole::kWeights : InputRole::kBias;
  return InputRole::kOperand;
}

Attributes Node::all_attributes() const {
  Attributes all = window.attributes();
  all.insert(attributes.begin(), attributes.end());
  return all;
}

std::optional<ValueId> Node::input(size_t position) const {
  if (!onnx) return value_at(position, {}, inputs);
  return value_at(position, onnx->input_slots, std::span(inputs).first(inputs.size() - onnx->captures.size()));
}

std::optional<ValueId> Node::output(size_t position) const {
  return value_at(position, onnx ? onnx->output_slots : std::span<const Slot>(), outputs);
}

std::string Node::type() const {
  if (onnx) return onnx->type;
  // These are exported as ops of other names.
  static const std::map<Op, std::string> exported = {
      {Op::kLinear, "Gemm"}, {Op::kRope, "RotaryEmbedding"}, {Op::kCachedAttention, "Attention"}};
  return exported.contains(op) ? exported.at(op) : std::string(info(op).name);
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

ValueId Graph::add_node(Node node, std::string output_name, std::optional<Shape> shape) {
  ShapeRule* rule = info(node.op).shape;
  if (!shape && rule != nullptr) shape = rule(*this, node);
  if (!shape) fail("the shape of a {} cannot be inferred", node.type());
  const ValueId output = add_value({{std::move(output_name), output_type(*this, node), std::move(*shape)}});
  node.outputs = {output};
  if (node.op == Op::kReshape) rule(*this, node);  // which checks the shape that it is given
  nodes.push_back(std::move(node));
  return output;
}

std::vector<TensorSpec> Graph::specs(const std::vector<ValueId>& ids) const {
  return map_to_vector(ids, [&](ValueId id) -> TensorSpec { return values[id]; });
}

int64_t Graph::macs(const Node& node) const {
  MacCount* count = info(node.op).macs;
  return count != nullptr ? static_cast<int64_t>(std::min(count(*this, node), 0x1p56)) : 0;
}

wire::Layout split_at(const Shape& shape, size_t axis) {
  const auto count = [&](size_t begin, size_t end) {
    return static_cast<uint32_t>(element_count(std::span(shape).subspan(begin, end - begin)));
  };
  return {count(0, axis), count(axis, axis + 1), count(axis + 1, shape.size())};
}

std::optional<Channels> channels_of(const Graph& graph, const Node& node) {
  if (!node.is(Trait::kWeighted) || graph.values[node.inputs[1]].weights) return std::nullopt;
  const Shape& input = graph.values[node.inputs[0]].shape;
  const Shape& output = graph.values[node.outputs[0]].shape;
  const bool is_conv = node.op == Op::kConv;
  const size_t from = is_conv ? 1 : node.attributes.integer("transA", 0) != 0 ? 0 : input.size() - 1;
  const size_t to = is_conv ? 1 : output.size() - 1;
  return Channels{split_at(input, from),
                  split_at(output, to),
                  from,
                  to,
                  static_cast<uint32_t>(node.attributes.integer("group", 1)),
                  static_cast<size_t>(element_count(std::span(graph.values[node.inputs[1]].shape).subspan(1)))};
}

}  // namespace hexane
