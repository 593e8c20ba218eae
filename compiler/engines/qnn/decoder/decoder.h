#pragma once

#include "compiler/engines/engine.h"
#include "compiler/quant/static_decoder.h"

namespace hexane::qnn {

// One target of a language model.
struct DecoderJob {
  const StaticDecoder& weights;
  std::span<const std::pair<std::string, int64_t>> methods;  // with the tokens that each takes at once
  int64_t context;
  std::optional<int64_t> shards;
  const Soc& soc;
  std::optional<bool> weight_sharing;
  const Cache* cache;
};

// Fails for what no quantising could make fit.
void check_decoder(const DecoderConfig& config, int64_t tokens, int64_t context, std::optional<int64_t> shards);

void compile_decoder(const DecoderJob& job, PackageWriter& package, index::TargetT& target, const Progress& progress);

}  // namespace hexane::qnn
