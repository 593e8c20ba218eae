#include "compiler/engines/qnn/decoder/positions.h"

#include "compiler/ir/unsupported.h"
#include "compiler/models/transformer.h"

namespace hexane::qnn {

int64_t cache_slots(const AttentionLayer& layer) { return std::min(layer.window + kLeastRewind, layer.context) - 1; }

PositionInputs::PositionInputs(const Graph& model) : tokens_(tokens_of(model)) {
  const std::vector<AttentionLayer> layers = attention_layers(model, Links(model));
  std::optional<int64_t> window;
  for (const AttentionLayer& layer : layers) {
    if (layer.context != layers.front().context || (layer.slides && window.value_or(layer.window) != layer.window))
      refuse("the qnn engine needs one context, and one window, in all layers");
    if (layer.slides) window = layer.window;
    (layer.slides ? window_slots : full_columns_) = cache_slots(layer) + (layer.slides ? 0 : tokens_);
  }
  for (const Node& node : model.nodes) {
    if (node.op != Op::kRope) continue;
    const auto inv_freq = [&](ValueId id) { return model.values[id].constant->values<float>(); };
    const Columns columns{std::ssize(frequencies), std::ssize(inv_freq(node.inputs[1]))};
    if (!rope_columns_.emplace(node.inputs[1], columns).second) continue;
    frequencies = concatenated(frequencies, inv_freq(node.inputs[1]));
    long_frequencies = concatenated(long_frequencies, inv_freq(node.inputs.back()));
  }
}

PositionInputs::Columns PositionInputs::mask_columns(const AttentionLayer& layer) const {
  return {layer.slides ? full_columns_ : 0, cache_slots(layer) + tokens_};
}

}  // namespace hexane::qnn
