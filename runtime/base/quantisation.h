// Ranges of numbers, and the quantisation arithmetic that the compiler and the runtime must agree on.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace hexane {

template <typename T>
struct IntervalOf {
  T low = -INFINITY;
  T high = INFINITY;

  T clamp(T value) const { return std::min(std::max(value, low), high); }
  IntervalOf clamp(IntervalOf other) const { return {clamp(other.low), clamp(other.high)}; }
  IntervalOf hull(IntervalOf other) const { return {std::min(low, other.low), std::max(high, other.high)}; }
  IntervalOf scaled(T factor) const {
    return factor < 0 ? IntervalOf{high * factor, low * factor} : IntervalOf{low * factor, high * factor};
  }
  T span() const { return high - low; }
  T peak() const { return std::max({-low, high, T{0}}); }
  bool is_within(IntervalOf other) const { return low >= other.low && high <= other.high; }
  bool is_finite() const { return std::isfinite(span()); }
};
using Interval = IntervalOf<float>;

// Floats' magnitudes are in the order of these integers. Compilers vectorise a search for the largest integer only.
inline int32_t magnitude_bits(float value) { return std::bit_cast<int32_t>(value) & INT32_MAX; }

// Ties go to even, and NaN becomes zero. The bounds must be within 2^22. Unlike nearbyint, this vectorises everywhere.
inline int32_t rounded_within(float value, int32_t least, int32_t most) {
  constexpr float kHasNoFraction = 0x1.8p23F;
  const float number = std::isnan(value) ? 0 : value;
  const float clamped = std::min(std::max(number, static_cast<float>(least)), static_cast<float>(most));
  return std::bit_cast<int32_t>(clamped + kHasNoFraction) - std::bit_cast<int32_t>(kHasNoFraction);
}

// As ONNX's QuantizeLinear: ties go to even, and the result saturates. NaN becomes zero.
template <typename Unsigned>
Unsigned quantise_to(float value, float scale, int zero_point) {
  constexpr float kLargest = std::numeric_limits<Unsigned>::max();
  const float steps = std::nearbyint(value / scale);
  return static_cast<Unsigned>(
      std::clamp((std::isnan(steps) ? 0 : steps) + static_cast<float>(zero_point), 0.0F, kLargest));
}

// The zero point with 0x80 in each byte, so that flipping each byte's top bit gives signed byte planes.
constexpr int centred_zero_point(int largest) { return largest / 0xff * 0x80; }

}  // namespace hexane
