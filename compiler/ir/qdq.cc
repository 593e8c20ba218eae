#include "compiler/ir/qdq.h"

#include <cmath>

#include "compiler/ir/builder.h"

namespace hexane {

std::optional<Encoding> qdq_of(const Graph& graph, const Node& node, DataType stored) {
  if (node.attributes.integer("block_size", 0) != 0 || !node.input(1)) return std::nullopt;
  const Tensor* scales = floats_of(graph, *node.input(1));
  const std::optional<Shape> zeros = integers_at(graph, node, 2, {0});
  const TypeInfo& type = info(stored);
  if (scales == nullptr || !zeros || type.size > 2 || (type.kind != 'i' && type.kind != 'u')) return std::nullopt;

  Encoding encoding{.scales = vector_of(*scales), .bits = static_cast<int>(type.size) * 8};
  if (!std::ranges::all_of(encoding.scales, [](float scale) { return std::isnormal(scale) && scale > 0; }))
    return std::nullopt;
  encoding.is_signed = encoding.scales.size() > 1;
  if (!encoding.is_signed)
    encoding.zero_point = static_cast<int>(zeros->front()) + (type.kind == 'i' ? 1 << (encoding.bits - 1) : 0);
  return encoding;
}

std::optional<Encoding> qdq_for_weights(const Tensor& weights, std::vector<float> scales) {
  constexpr float kFloatRounding = 1e-6F;
  const size_t outputs = weights.shape()[0];
  if (scales.size() == 1) scales.resize(outputs, float{scales.front()});
  if (scales.size() != outputs || outputs == 0) return std::nullopt;
  const std::span values = weights.values<float>();
  const size_t row = values.size() / outputs;
  float reach = 0;  // -8 and 7 both reach 8
  for (size_t i = 0; i < values.size(); ++i) {
    const float exact = values[i] / scales[i / row];
    const float steps = std::nearbyint(exact);
    if (!(std::abs(exact - steps) <= kFloatRounding * std::abs(steps))) return std::nullopt;
    reach = std::max({reach, -steps, steps + 1});
  }
  return Encoding{.scales = std::move(scales), .bits = reach <= 8 ? 4 : reach <= 128 ? 8 : 16, .is_signed = true};
}

bool same_steps(const std::optional<Encoding>& a, const std::optional<Encoding>& b) {
  return a && b && a->scales == b->scales && a->zero_point == b->zero_point && a->bits == b->bits;
}

}  // namespace hexane
