#pragma once

#include <random>
#include <span>

#include "runtime/llm/tokenizer.h"

namespace hexane::llm {

// The limits apply in this order, and the temperature after them, as in llama.cpp.
struct Sampling {
  int32_t top_k = 40;  // 0 is no limit
  float top_p = 0.95F;
  float min_p = 0.05F;
  float temperature = 0.8F;           // 0 takes the likeliest token
  std::optional<uint64_t> seed = {};  // none differs from run to run
};

class Sampler {
 public:
  // Fails if a setting is out of range.
  explicit Sampler(const Sampling& sampling);

  // Among equals, the lowest id comes first.
  Token pick(std::span<const float> logits);

 private:
  Sampling sampling_;
  std::mt19937_64 random_;
  std::vector<Token> tokens_;  // these two are kept so that a pick allocates nothing
  std::vector<double> ends_;   // of each token's share
};

}  // namespace hexane::llm
