#include "compiler/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace hexane {

std::vector<float> unscaled_inv_freq(double base, int64_t elements) {
  std::vector<float> inv_freq(elements / 2);
  for (size_t i = 0; i < inv_freq.size(); ++i) inv_freq[i] = std::pow(base, -2.0 * i / elements);
  return inv_freq;
}

std::vector<float> slowed(std::vector<float> inv_freq, std::span<const float> divisors) {
  std::ranges::transform(inv_freq, divisors, inv_freq.begin(), std::divides());
  return inv_freq;
}

// The ramp is straight in the number of cycles.
std::vector<float> llama3_inv_freq(double base, int64_t elements, const RopeRamp& ramp) {
  const auto [factor, context, few, many] = ramp;
  std::vector<float> inv_freq = unscaled_inv_freq(base, elements);
  for (float& frequency : inv_freq) {
    const double cycles = context * double{frequency} / (2 * std::numbers::pi);
    const double kept = cycles >= many ? 1 : cycles <= few ? 0 : (cycles - few) / (many - few);
    frequency *= kept + (1 - kept) / factor;
  }
  return inv_freq;
}

// The ramp is straight in the index of a frequency.
std::vector<float> yarn_inv_freq(double base, int64_t elements, const RopeRamp& ramp, bool truncate) {
  const auto index_with = [&](double cycles) {
    return elements * std::log(ramp.original_context / (cycles * 2 * std::numbers::pi)) / (2 * std::log(base));
  };
  const double fast = index_with(ramp.many_cycles), slow = index_with(ramp.few_cycles);
  const double start = std::max(truncate ? std::floor(fast) : fast, 0.0);
  const double end = std::min(truncate ? std::ceil(slow) : slow, elements - 1.0);
  std::vector<float> inv_freq = unscaled_inv_freq(base, elements);
  for (size_t i = 0; i < inv_freq.size(); ++i) {
    const double scaled = std::clamp((i - start) / (end == start ? 0.001 : end - start), 0.0, 1.0);
    inv_freq[i] *= 1 - scaled + scaled / ramp.factor;
  }
  return inv_freq;
}

double yarn_attention_factor(double factor, double mscale) {
  return 1 + 0.1 * mscale * std::log(std::max(factor, 1.0));
}

}  // namespace hexane
