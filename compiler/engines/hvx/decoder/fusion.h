// Matches a language model's nodes to the fused commands of dsp/wire.
#pragma once

#include <set>

#include "compiler/engines/hvx/decoder/tiles.h"
#include "compiler/models/layers.h"

namespace hexane::hvx {

// Every node is matched by one of these patterns, or the graph is refused. A part is one of a Linear's matrices.
//
//   Embed      Gather(table, tokens), which starts the residual stream
//   Residual   RMSNormalization(stream), or that of Add(stream, Linear), with or without a norm of the Linear
//   BlockGemm  Linear of what a norm, an attention or a gate gives
//   Attention  CachedAttention(q, k, v) of the first three parts, with or without RoPE and a norm of each head of q and
//   k SwiGlu     Mul(gate, values): SiLU, GELU, Sigmoid or nothing of a part, times the next part or what a mixer gives
//   ShortConv  CausalConv of a first part, or of that times another
//   DeltaRule  a norm of each head of GatedDeltaRule(SiLU(CausalConv), b, a), where b and a are a Linear's two parts
struct Fusion {
  explicit Fusion(const Graph& graph);

  // Where a part is in the rows of its Linear.
  struct Place {
    ValueId rows = 0;
    uint32_t first_block = 0;
  };

  struct Gate {
    wire::SwiGlu::Activation activation;
    ValueId gates;  // a part
  };

  // Its channels are in `heads`, each with a row of its own.
  struct Convolution {
    ValueId input;                       // a part
    std::optional<ValueId> factor = {};  // another
    Spacing channels;
    uint32_t heads;
    bool feeds_delta_rule = false;
  };

  struct Delta {
    const Node* convolution;
    const Node* norm;
    int64_t key_heads;
  };

  // The RMSNormalization that reads an Add's result.
  const Node& norm_after(const Node& sum) const { return *links.readers(sum.outputs[0]).front(); }

  Links links;
  // The nodes whose work the command of another node does.
  std::set<const Node*> absorbed;
  std::map<const Node*, Spacing> spacings;  // of each Linear's output
  std::map<ValueId, Place> places;
  std::map<const Node*, Gate> gates;
  std::map<const Node*, Convolution> convolutions;
  std::map<const Node*, Delta> delta_rules;
  std::map<const Node*, const Node*> joins;  // each GatedDeltaRule, by the Reshape that joins its normalised heads
};

// RoPE rotates each lane of a head's first half with the same lane of its second, so each half starts a vector.
inline Spacing rope_spacing(int64_t heads, int64_t head_dim) { return Spacing::of_heads(2 * heads, head_dim / 2); }
inline uint32_t rope_vectors(int64_t head_dim) { return wire::ceil_div(head_dim / 2, wire::kBlock); }

}  // namespace hexane::hvx
