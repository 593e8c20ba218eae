// The sizes of the commands that keep state, which decide whether a model fits. Addresses and norms are left empty.
#pragma once

#include "compiler/engines/hvx/decoder/fusion.h"
#include "dsp/wire/attention.h"
#include "dsp/wire/hybrid.h"

namespace hexane::hvx {

// All methods share a KV cache, so it depends on the most tokens that any of them takes.
wire::KvAppend kv_append_of(const Graph& graph, const AttentionLayer& layer, int64_t most_tokens);
wire::ShortConv short_conv_of(const Graph& graph, const Fusion& fusion, const Node& node);
wire::DeltaRule delta_rule_of(const Graph& graph, const Fusion& fusion, const Node& node);

inline uint64_t state_bytes(const wire::KvAppend& command) {
  return uint64_t{command.heads.keys} * command.layout().head_bytes(command.span().slots);
}
uint64_t state_bytes(const auto& recurrent) { return uint64_t{wire::Slots::kCount} * recurrent.slot_bytes(); }

// Of any of the model's sliding layers; 0 if it has none.
uint32_t window_slots(const Graph& largest_method);

}  // namespace hexane::hvx
