// What an engine with dynamic scales must know of a model to read fewer bytes for each token.
#pragma once

#include "compiler/interpreter/tokens.h"

namespace hexane {

class DecoderStatistics {
 public:
  // Runs the model in float. A few hundred tokens are enough.
  DecoderStatistics(const Graph& model, const TokenSamples& samples);

  // Gives 8 bits to each KV cache whose rounding is harmless, and 16 to the others.
  void choose_cache_bits(Graph& model) const;

  // The head must have no bias.
  void add_coarse_head(Graph& model) const;

 private:
  std::map<std::string, double> narrow_sqnr_;  // of each attention's output with an 8-bit cache, by the cache's name
  ChannelStatistics head_inputs_;
};

// The node that gives the logits.
const Node& head_of(const Graph& model);

void set_cache_bits(Graph& model, int bits);

}  // namespace hexane
