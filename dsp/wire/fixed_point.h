// How a 32-bit sum becomes an 8-bit activation. The functions here define the bits that every device must produce.
#pragma once

#include <stdint.h>

namespace hexane::wire {

constexpr int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : value;
}

// The factor mantissa * 2^(boost - shift - 16), packed so that HVX can use the word as it is: its multiply reads the
// upper half and its shift the low bits. Boost is zero unless the factor is a half or more.
struct Scale {
  uint32_t word;

  static constexpr uint32_t kMaxShift = 31;
  static constexpr uint32_t kBoostBit = 8;

  static constexpr Scale from(uint32_t mantissa, uint32_t shift, uint32_t boost) {
    return {mantissa << 16 | boost << kBoostBit | shift};
  }
  constexpr int32_t mantissa() const { return static_cast<int16_t>(word >> 16); }
  constexpr uint32_t shift() const { return word & kMaxShift; }
  constexpr uint32_t boost() const { return word >> kBoostBit & kMaxShift; }

  // Returns half steps, rounded down, so that the one rounding in Output::from_half_steps is exact.
  constexpr int64_t half_steps(int32_t sum) const {
    const int64_t boosted = clamp(int64_t{sum} << boost(), INT32_MIN, INT32_MAX);
    return boosted * mantissa() >> (15 + shift());
  }
};

struct Output {
  uint8_t zero_point;
  uint8_t min;
  uint8_t max;
  uint8_t unused = 0;

  constexpr bool valid() const { return min <= max; }
  constexpr uint8_t from_half_steps(int64_t half_steps) const {
    return static_cast<uint8_t>(clamp(zero_point + ((half_steps + 1) >> 1), min, max));
  }
};

}  // namespace hexane::wire
