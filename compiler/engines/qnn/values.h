// The quantised values and nodes that the engine's rewrites add to a graph.
#pragma once

#include "compiler/quant/encode.h"

namespace hexane::qnn {

// The least and greatest numbers of an unsigned encoding.
inline Interval interval_of(const Encoding& encoding) {
  return {encoding.scale() * static_cast<float>(-encoding.zero_point),
          encoding.scale() * static_cast<float>((1 << encoding.bits) - 1 - encoding.zero_point)};
}

// The 16-bit encoding of a range, widened to include zero.
inline Encoding spanning(float low, float high) {
  low = std::min(low, 0.0F);
  const float scale = std::max((std::max(high, 0.0F) - low) / UINT16_MAX, 1e-20F);
  return {.scales = {scale}, .zero_point = static_cast<int>(std::lround(-low / scale)), .bits = 16};
}

// A node's inputs, and then its outputs.
inline std::vector<ValueId> values_of(const Node& node) { return concatenated(node.inputs, node.outputs); }

// Adds a copy of a value, under a new name.
inline ValueId add_copy(Graph& graph, ValueId id, const std::string& suffix = "") {
  Value copy = graph.values[id];
  copy.name = graph.names.unique(copy.name + suffix);
  return graph.add_value(std::move(copy));
}

// Adds an intermediate activation with the shape of `like`.
inline ValueId add_activation(Graph& graph, ValueId like, const Encoding& encoding) {
  const Value& model = graph.values[like];
  return graph.add_value({{graph.names.unique(model.name + "/part"), DataType::kFloat32, model.shape}, {}, encoding});
}

// Adds a constant whose elements all equal a positive number, which is the top of its encoding.
inline ValueId add_filled(Graph& graph, const std::string& name, float number, const Shape& shape, int bits) {
  const Encoding encoding{.scales = {number / static_cast<float>((1 << bits) - 1)}, .bits = bits};
  const Tensor top = quantised(make_tensor(DataType::kFloat32, {}, std::vector{INFINITY}), encoding);
  return add_encoded_constant(graph, name, broadcast(top, shape), encoding);
}

inline Node quantised_node(std::string name, Op op, std::vector<ValueId> inputs, ValueId output) {
  return {.name = std::move(name), .op = op, .inputs = std::move(inputs), .outputs = {output}, .quantised = true};
}

}  // namespace hexane::qnn
