#include "runtime/llm/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/base/error.h"

namespace hexane::llm {

Sampler::Sampler(const Sampling& sampling)
    : sampling_(sampling), random_(sampling.seed ? *sampling.seed : std::random_device()()) {
  if (!(sampling.temperature >= 0 && std::isfinite(sampling.temperature)))
    fail(Code::kUsage, "the temperature must be 0 or more, not {}", sampling.temperature);
  if (sampling.top_k < 0) fail(Code::kUsage, "top-k must be 0, for no limit, or more, not {}", sampling.top_k);
  if (!(sampling.top_p > 0 && sampling.top_p <= 1))
    fail(Code::kUsage, "top-p must be above 0 and at most 1, not {}", sampling.top_p);
  if (!(sampling.min_p >= 0 && sampling.min_p <= 1))
    fail(Code::kUsage, "min-p must be from 0 to 1, not {}", sampling.min_p);
}

Token Sampler::pick(std::span<const float> logits) {
  if (sampling_.temperature == 0) return static_cast<Token>(std::ranges::max_element(logits) - logits.begin());

  std::vector<Token> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const size_t count = sampling_.top_k > 0 ? std::min<size_t>(sampling_.top_k, tokens.size()) : tokens.size();
  std::ranges::partial_sort(tokens, tokens.begin() + count, {},
                            [&](Token token) { return std::pair(-logits[token], token); });
  tokens.resize(count);

  const auto odds = [&](Token token, double temperature) {
    return std::exp((logits[token] - logits[tokens[0]]) / temperature);
  };
  double all = 0;
  for (const Token token : tokens) all += odds(token, 1);
  std::vector<double> ends;  // of each token's share
  double covered = 0;
  for (const Token token : tokens) {
    if (covered >= sampling_.top_p * all || odds(token, 1) < sampling_.min_p) break;
    covered += odds(token, 1);
    ends.push_back((ends.empty() ? 0 : ends.back()) + odds(token, sampling_.temperature));
  }
  // The standard's distributions differ between libraries.
  const double draw = std::ldexp(static_cast<double>(random_() >> 11), -53) * ends.back();
  return tokens[std::ranges::lower_bound(ends, draw) - ends.begin()];
}

}  // namespace hexane::llm
