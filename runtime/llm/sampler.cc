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

  tokens_.resize(logits.size());
  std::iota(tokens_.begin(), tokens_.end(), 0);
  const size_t count = sampling_.top_k > 0 ? std::min<size_t>(sampling_.top_k, tokens_.size()) : tokens_.size();
  std::ranges::partial_sort(tokens_, tokens_.begin() + count, {},
                            [&](Token token) { return std::pair(-logits[token], token); });
  tokens_.resize(count);

  const auto odds = [&](Token token, double temperature) {
    return std::exp((logits[token] - logits[tokens_[0]]) / temperature);
  };
  double all = 0;
  for (const Token token : tokens_) all += odds(token, 1);
  ends_.clear();
  ends_.reserve(count);
  double covered = 0;
  for (const Token token : tokens_) {
    if (covered >= sampling_.top_p * all || odds(token, 1) < sampling_.min_p) break;
    covered += odds(token, 1);
    ends_.push_back((ends_.empty() ? 0 : ends_.back()) + odds(token, sampling_.temperature));
  }
  // The standard's distributions differ between libraries.
  const double draw = std::ldexp(static_cast<double>(random_() >> 11), -53) * ends_.back();
  return tokens_[std::ranges::lower_bound(ends_, draw) - ends_.begin()];
}

}  // namespace hexane::llm
