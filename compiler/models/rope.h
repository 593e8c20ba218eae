// The frequencies of rotary position embedding (RoPE), and the ways of scaling them for a longer context.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace hexane {

struct Rope {
  // Radians for each position. With n of them, the i-th rotates elements i and n + i of a head, and any elements from
  // 2n on stay as they are. A layer without RoPE has none.
  std::vector<float> inv_freq = {};
  double attention_factor = 1;  // multiplies the rotated elements of queries and of keys
  // LongRoPE: the frequencies for the whole of a text that has more than `short_context` tokens.
  std::vector<float> long_inv_freq = {};
  int64_t short_context = 0;
};

// For so many rotated elements, which must be even.
std::vector<float> unscaled_inv_freq(double base, int64_t elements);

// Each frequency over its own divisor.
std::vector<float> slowed(std::vector<float> inv_freq, std::span<const float> divisors);

// YaRN and Llama 3 both keep the frequencies that make many cycles in the original context, divide those that make few
// by the factor, and interpolate between.
struct RopeRamp {
  double factor;
  int64_t original_context;
  double few_cycles;
  double many_cycles;
};
std::vector<float> llama3_inv_freq(double base, int64_t elements, const RopeRamp& ramp);
// With `truncate`, the ramp starts and ends on a frequency.
std::vector<float> yarn_inv_freq(double base, int64_t elements, const RopeRamp& ramp, bool truncate = true);

double yarn_attention_factor(double factor, double mscale = 1);

}  // namespace hexane
