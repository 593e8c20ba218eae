#include "runtime/text/sampler.h"

#include <algorithm>
#include <cmath>

#include "runtime/base/error.h"

namespace hexane::llm {

Sampling default_sampling(const index::IndexT& package) {
  const auto& model = package.language_model;
  return model && model->sampling ? *model->sampling : Sampling{};
}

void check_sampling(const Sampling& sampling) {
  if (!(sampling.temperature >= 0 && std::isfinite(sampling.temperature)))
    fail(Code::kUsage, "the temperature must be 0 or more, not {}", sampling.temperature);
  if (sampling.top_k < 0) fail(Code::kUsage, "top-k must be 0, for no limit, or more, not {}", sampling.top_k);
  if (!(sampling.top_p > 0 && sampling.top_p <= 1))
    fail(Code::kUsage, "top-p must be above 0 and at most 1, not {}", sampling.top_p);
  if (!(sampling.min_p >= 0 && sampling.min_p <= 1))
    fail(Code::kUsage, "min-p must be from 0 to 1, not {}", sampling.min_p);
  if (!(sampling.repetition_penalty > 0 && std::isfinite(sampling.repetition_penalty)))
    fail(Code::kUsage, "the repetition penalty must be above 0, with 1 for none, not {}", sampling.repetition_penalty);
}

// A penalty under 1 raises tokens from anywhere.
bool needs_tail(const Sampling& sampling) {
  constexpr int kMostTopK = 64;
  return sampling.repetition_penalty < 1 ||
         (sampling.temperature > 0 && (sampling.top_k == 0 || sampling.top_k > kMostTopK));
}

Sampler::Sampler(const index::IndexT& package, const SamplingOptions& options)
    : sampling_(default_sampling(package)), random_(options.seed ? *options.seed : std::random_device()()) {
  sampling_.temperature = options.temperature.value_or(sampling_.temperature);
  sampling_.top_k = options.top_k.value_or(sampling_.top_k);
  sampling_.top_p = options.top_p.value_or(sampling_.top_p);
  sampling_.min_p = options.min_p.value_or(sampling_.min_p);
  sampling_.repetition_penalty = options.repetition_penalty.value_or(sampling_.repetition_penalty);
  check_sampling(sampling_);
}

// As in `transformers`: the prompt counts, and a token is penalised once however often it occurs.
std::span<const float> Sampler::penalise(std::span<const float> logits, std::span<const Token> text) {
  const float penalty = sampling_.repetition_penalty;
  if (penalty == 1) return logits;
  if (sampling_.repetition_window != 0) text = text.last(std::min<size_t>(text.size(), sampling_.repetition_window));
  penalised_.assign(logits.begin(), logits.end());
  for (const Token token : text)
    penalised_[token] = logits[token] < 0 ? logits[token] * penalty : logits[token] / penalty;
  return penalised_;
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> text) {
  logits = penalise(logits, text);
  if (sampling_.temperature == 0) return static_cast<Token>(std::ranges::max_element(logits) - logits.begin());

  // A coarse head leaves out most tokens, and sorting those would take longer than all else on the CPU.
  tokens_.clear();
  tokens_.reserve(logits.size());
  for (Token token = 0; token < std::ssize(logits); ++token) {
    if (token == 0 || logits[token] != -std::numeric_limits<float>::infinity()) tokens_.push_back(token);
  }
  const size_t count = sampling_.top_k > 0 ? std::min<size_t>(sampling_.top_k, tokens_.size()) : tokens_.size();
  std::ranges::partial_sort(tokens_, tokens_.begin() + count, {},
                            [&](Token token) { return std::pair(-logits[token], token); });
  tokens_.resize(count);

  const auto weight = [&](Token token, double temperature) {
    return std::exp((logits[token] - logits[tokens_[0]]) / temperature);
  };
  const double filter_temperature = sampling_.temperature_first ? sampling_.temperature : 1;
  double all = 0;
  for (const Token token : tokens_) all += weight(token, filter_temperature);
  cumulative_.clear();
  cumulative_.reserve(count);
  double covered = 0;
  for (const Token token : tokens_) {
    const double own = weight(token, filter_temperature);
    if (covered >= sampling_.top_p * all || own < sampling_.min_p) break;
    covered += own;
    cumulative_.push_back((cumulative_.empty() ? 0 : cumulative_.back()) + weight(token, sampling_.temperature));
  }
  // A uniform draw made by hand, since the standard's distributions differ between libraries.
  const double draw = std::ldexp(static_cast<double>(random_() >> 11), -53) * cumulative_.back();
  return tokens_[std::ranges::lower_bound(cumulative_, draw) - cumulative_.begin()];
}

}  // namespace hexane::llm
