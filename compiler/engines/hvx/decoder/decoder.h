// Compiles a language model: the whole of a step becomes one program.
#pragma once

#include "compiler/engines/hvx/decoder/tiles.h"
#include "compiler/quant/decoder_weights.h"
#include "runtime/package/package.h"

namespace hexane::hvx {

// Whether the DSP has the addresses for these weights and a KV cache of `context` tokens.
bool can_map(const DecoderConfig& config, const DecoderWeights& weights, int64_t context);

// Its methods and targets share one copy of the weights, and one layout of the cache.
class DecoderCompiler {
 public:
  // Fails at once unless `can_map`. Activations are quantised in groups of `group` values.
  DecoderCompiler(const Decoder& decoder, DecoderWeights& weights, int64_t context, int64_t group);

  void add_plan(const Decoder& method, PackageWriter& package, index::TargetT& target, const Progress& progress);

  // After the last plan.
  void store_weights(PackageWriter& package) &&;

 private:
  friend class DecoderLowerer;

  DecoderWeights& weights_;
  uint32_t group_;
  wire::Heads heads_;  // what all layers have in common
  std::vector<wire::Address> caches_;
  std::vector<uint32_t> state_bytes_;
  Constants constants_;
  std::map<ValueId, wire::Matrix> matrices_;
};

}  // namespace hexane::hvx
