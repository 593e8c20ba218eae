// The quantised values and nodes that the engine's rewrites add to a graph.
#pragma once

#include "compiler/ir/graph.h"
#include "runtime/base/arrays.h"
#include "runtime/base/quantisation.h"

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

// These two are for an unsigned encoding with one scale.
inline Tensor quantised(const Tensor& real, const Encoding& encoding) {
  const auto store = [&](float x) { return quantise_to<uint16_t>(x, encoding.scale(), encoding.zero_point); };
  if (encoding.bits > 8) return mapped<uint16_t>(real, DataType::kUint16, store);
  return mapped<uint8_t>(real, DataType::kUint8, [&](float x) { return std::min<int>(store(x), UINT8_MAX); });
}

inline Tensor dequantised(const Tensor& stored, const Encoding& encoding) {
  const auto decode = [&](int x) { return static_cast<float>(x - encoding.zero_point) * encoding.scale(); };
  return encoding.bits == 8 ? mapped<float, uint8_t>(stored, DataType::kFloat32, decode)
                            : mapped<float, uint16_t>(stored, DataType::kFloat32, decode);
}

// A node's inputs, and then its outputs.
inline std::vector<ValueId> values_of(const Node& node) {
  std::vector<ValueId> ids = node.inputs;
  ids.insert(ids.end(), node.outputs.begin(), node.outputs.end());
  return ids;
}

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

inline ValueId add_encoded_constant(Graph& graph, const std::string& name, Tensor stored, Encoding encoding) {
  const ValueId id = graph.add_constant(name, std::move(stored));
  graph.values[id].encoding = std::move(encoding);
  return id;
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
