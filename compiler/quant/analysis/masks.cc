#include "compiler/quant/analysis/masks.h"

#include <bitset>

#include "compiler/ir/builder.h"

namespace hexane {

float mask_threshold(std::span<const float> values) {
  constexpr int kFractionBits = 23;
  constexpr size_t kGap = 8;  // octaves; at 8 bits, all the other values would be within one step
  std::bitset<256> octaves;
  for (const float value : values) {
    if (value != 0) octaves.set(magnitude_bits(value) >> kFractionBits);
  }
  std::optional<size_t> last;
  for (size_t octave = 0; octave < octaves.size(); ++octave) {
    if (!octaves[octave]) continue;
    const auto size = std::bit_cast<float>(static_cast<uint32_t>(octave << kFractionBits));
    if (last && octave - *last > kGap && is_huge(2 * size)) return size;
    last = octave;
  }
  return INFINITY;
}

std::vector<bool> find_mask_holders(const Graph& graph, const std::function<Interval(ValueId)>& range_of) {
  std::vector<bool> holds(graph.values.size());
  const auto reach = [&](ValueId id) { holds[id] = is_huge(range_of(id).low) || is_huge(range_of(id).high); };
  const auto is_source = [&](ValueId id) {
    const Tensor* constant = floats_of(graph, id);
    return holds[id] || (constant != nullptr && std::ranges::any_of(constant->values<float>(), is_huge));
  };
  std::ranges::for_each(graph.inputs, reach);
  for (const Node& node : graph.nodes) {
    if (graph.macs(node) == 0 && std::ranges::any_of(node.inputs, is_source))
      std::ranges::for_each(node.outputs, reach);
  }
  for (const ValueId id : graph.inputs) holds[id] = false;  // an input's features may just differ in size
  return holds;
}

}  // namespace hexane
