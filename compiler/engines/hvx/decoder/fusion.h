// Matches a language model's nodes to the fused commands of dsp/wire/decoder.h.
#pragma once

#include <set>

#include "compiler/engines/hvx/decoder/tiles.h"
#include "compiler/models/layers.h"

namespace hexane::hvx {

// Every node is matched by one of these patterns, or the graph is refused:
//
//   Embed      Gather(table, tokens), which starts the residual stream
//   Residual   RMSNormalization(stream), or that of Add(stream, Linear)
//   BlockGemm  Linear of what a norm, an attention or a SwiGLU gives
//   Attention  CachedAttention(Rope(q), Rope(k), v), of one Linear, with or without a norm of each head of q and k
//   SwiGlu     Mul(Mul(gate, Sigmoid(gate)), up), of one Linear
struct Fusion {
  explicit Fusion(const Graph& graph);

  // The RMSNormalization that reads an Add's result.
  const Node& norm_after(const Node& sum) const { return *links.readers(sum.outputs[0]).front(); }

  Links links;
  // The nodes whose work the command of a later node does. An Add's command also does the norm after it.
  std::set<const Node*> absorbed;
  // For a Linear whose reader needs gaps between the parts of its output.
  std::map<const Node*, Spacing> spacings;
};

// RoPE rotates each lane of a head's first half with the same lane of its second, so each half starts a vector.
Spacing rope_spacing(int64_t heads, int64_t head_dim);
inline uint32_t rope_vectors(int64_t head_dim) { return wire::ceil_div(head_dim / 2, wire::kBlock); }

}  // namespace hexane::hvx
