#include "compiler/engines/hvx/decoder/state.h"

#include "compiler/engines/hvx/decoder/coarse_head.h"
#include "compiler/engines/hvx/decoder/decoder.h"
#include "compiler/models/transformer.h"

namespace hexane::hvx {

wire::KvAppend kv_append_of(const Graph& graph, const AttentionLayer& layer, int64_t most_tokens) {
  const std::optional<Encoding>& encoding = graph.values[layer.node->inputs[3]].encoding;
  wire::KvAppend command{{}, encoding && encoding->bits == 8};
  command.heads.queries = layer.heads;
  command.heads.keys = layer.kv_heads;
  command.heads.pairs = rope_vectors(layer.head_dim);
  command.heads.capacity = wire::ceil_div(layer.context, wire::kBlock) * wire::kBlock;
  command.positions.has_long_rope = layer.keys.rope != nullptr && layer.keys.rope->inputs.size() > 2;
  if (!layer.slides) return command;
  command.positions.window = layer.window;
  const int64_t held = std::min(layer.window - 1 + std::max(most_tokens, kLeastRewind), layer.context);
  command.positions.slots = wire::ceil_div(held, command.span().chunk_size()) * command.span().chunk_size();
  return command;
}

wire::ShortConv short_conv_of(const Graph& graph, const Fusion& fusion, const Node& node) {
  const Fusion::Convolution& convolution = fusion.convolutions.at(&node);
  wire::ShortConv command{};
  command.first_factor = convolution.factor ? fusion.places.at(*convolution.factor).first_block : 0;
  command.parts = convolution.heads;
  command.taps = graph.values[node.inputs[1]].shape.back();
  command.applies_silu = convolution.feeds_delta_rule;
  command.output.blocks = convolution.channels.blocks / convolution.heads;
  return command;
}

wire::DeltaRule delta_rule_of(const Graph& graph, const Fusion& fusion, const Node& node) {
  const Shape& state = graph.values[node.inputs[5]].shape;
  wire::DeltaRule command{};
  command.key_heads = fusion.delta_rules.at(&node).key_heads;
  command.value_heads = state[0];
  command.key_size = state[1];
  command.output.blocks = wire::ceil_div(state[2], wire::kBlock);
  return command;
}

uint32_t window_slots(const Graph& largest_method) {
  for (const AttentionLayer& layer : attention_layers(largest_method, Links(largest_method))) {
    if (layer.slides) return kv_append_of(largest_method, layer, tokens_of(largest_method)).span().slots;
  }
  return 0;
}

void check_decoder(const Graph& quantised) {
  // A DSP process has about 3 GB of addresses, and its code, heap and activations need some.
  constexpr uint64_t kMostMapped = uint64_t{11} << 28;
  const Fusion fusion(quantised);
  uint64_t cache = 0;
  int64_t context = 0;
  bool has_huge_layer = false;
  bool has_wide_cache = false;
  for (const AttentionLayer& layer : attention_layers(quantised, fusion.links)) {
    const wire::KvAppend command = kv_append_of(quantised, layer, tokens_of(quantised));
    cache += state_bytes(command);
    context = layer.context;
    has_wide_cache |= !command.layout().is_narrow;
    has_huge_layer |= state_bytes(command) > wire::kMaxBufferBytes / 4;
  }
  uint64_t recurrent = 0;
  for (const auto& [node, convolution] : fusion.convolutions)
    recurrent += state_bytes(short_conv_of(quantised, fusion, *node));
  for (const auto& [node, delta] : fusion.delta_rules)
    recurrent += state_bytes(delta_rule_of(quantised, fusion, *node));
  uint64_t weights = 0;
  bool has_four_bits = false;
  for (const Value& value : quantised.values) {
    if (!value.weights || !value.encoding) continue;
    if (value.weights->coarse_inputs) weights += coarse_head_bytes(value.shape);
    for (const auto [rows, format] : bands_of(*value.weights)) {
      weights += rows * value.shape[1] * (2 * format.bits + 1) / 16;
      has_four_bits |= format.bits == 4;
    }
  }
  if (weights + recurrent + cache <= kMostMapped && !has_huge_layer) return;
  fail("its weights take {}{} and a cache of {} tokens {}, but the DSP can map {}; use {}", format_bytes(weights),
       recurrent > 0 ? ", its recurrent state " + format_bytes(recurrent) : "", context, format_bytes(cache),
       format_bytes(kMostMapped),
       weights + recurrent < kMostMapped
           ? (has_wide_cache ? "a lower --max-seq-len, or --kv-bits 8" : "a lower --max-seq-len")
       : has_four_bits ? "a smaller model"
                       : "--quant q4");
}

}  // namespace hexane::hvx
