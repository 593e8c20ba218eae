// Sampling the next token: repetition penalty, top-k, top-p (nucleus), min-p and temperature.
#pragma once

#include <random>
#include <span>

#include "runtime/package/index_generated.h"
#include "runtime/text/tokenizer.h"

namespace hexane::llm {

using Sampling = index::SamplingT;

// The package's default settings.
Sampling default_sampling(const index::IndexT& package);

// Fails if a setting is out of range.
void check_sampling(const Sampling& sampling);

// Whether it may pick a token that is not among the likeliest few dozen, and so needs every logit.
bool needs_tail(const Sampling& sampling);

// A caller's settings. Each one that is given overrides the package's default.
struct SamplingOptions {
  std::optional<float> temperature = {};
  std::optional<int32_t> top_k = {};
  std::optional<float> top_p = {};
  std::optional<float> min_p = {};
  std::optional<float> repetition_penalty = {};
  std::optional<uint64_t> seed = {};  // by default, random
};

class Sampler {
 public:
  // Fails if a setting is out of range.
  Sampler(const index::IndexT& package, const SamplingOptions& options);

  // The token after `text`, all of whose tokens must have a logit. Among equals, the lowest id comes first.
  Token sample(std::span<const float> logits, std::span<const Token> text);

  const Sampling& sampling() const { return sampling_; }

 private:
  std::span<const float> penalise(std::span<const float> logits, std::span<const Token> text);

  Sampling sampling_;
  std::mt19937_64 random_;
  std::vector<float> penalised_;  // these three are kept so that sampling allocates nothing
  std::vector<Token> tokens_;
  std::vector<double> cumulative_;  // the running sum of the tokens' weights
};

}  // namespace hexane::llm
