// Arithmetic on rows of integers that share an exponent. Exponents come from memory, so no shift trusts them.
#pragma once

#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

#ifdef __HVX__
#include "dsp/hvx/rows.h"
#else
#include "dsp/twin/rows.h"
#endif

namespace hexane::kernels {

using wire::Real;

constexpr uint32_t kWords = kLanes / kWordLanes;  // in a vector
constexpr int32_t kFullBits = 30;                 // of a number that still leaves room for a sum

inline constexpr auto kPlus = [](Word a, Word b) { return a + b; };
inline constexpr auto kLarger = [](Word a, Word b) { return larger(a, b); };

constexpr int32_t max(int32_t a, int32_t b) { return a > b ? a : b; }
constexpr int32_t bit_width(uint64_t value) { return value != 0 ? 64 - __builtin_clzll(value) : 0; }

// Zero becomes too small to matter.
constexpr Real real(uint64_t value, int32_t exponent) {
  const int32_t excess = bit_width(value) - 31;
  if (value == 0) return {1U << 30, exponent - 1000};
  return {static_cast<uint32_t>(excess >= 0 ? value >> excess : value << -excess), exponent + excess};
}

constexpr Real operator*(Real a, Real b) { return real(uint64_t{a.mantissa} * b.mantissa, a.exponent + b.exponent); }

constexpr Real operator+(Real a, Real b) {
  const int32_t exponent = max(a.exponent, b.exponent);
  const auto aligned = [&](Real x) { return uint64_t{x.mantissa} >> wire::clamp(exponent - x.exponent, 0, 63); };
  return real(aligned(a) + aligned(b), exponent);
}

constexpr uint32_t scaled(uint32_t a, uint32_t b, int down) { return uint64_t{a} * b >> down; }

// Two of Newton's steps take a straight line's error of 1/17 below 2^-16.
[[gnu::always_inline]] inline Real inverse(Real value) {
  uint32_t y = (uint64_t{48} << 30) / 17 - scaled((uint64_t{32} << 30) / 17, value.mantissa, 31);  // in Q30
  for (int step = 0; step < 2; ++step) y = scaled(y, (2U << 30) - scaled(y, value.mantissa, 31), 30);
  return real(y, -61 - value.exponent);
}

// Three of Newton's steps take a straight line's error of a tenth below 2^-22.
[[gnu::always_inline]] constexpr Real inverse_root(Real value) {
  const int32_t odd = (value.exponent + 31) & 1;
  const uint32_t x = value.mantissa >> odd;  // in Q31, from a quarter to 1
  uint32_t y = (2'290'000'000 - scaled(x, 39, 6)) & INT32_MAX;
  for (int step = 0; step < 3; ++step) y = scaled(y, (3U << 30) - scaled(scaled(y, y, 31), x, 30), 31);
  return real(y, -30 - ((value.exponent + 31 + odd) >> 1));
}

// Multiplies by a power of two, rounding down.
class Shift {
 public:
  explicit Shift(int32_t bits) : bits_(word(bits < 31 ? max(bits, -31) : 31)) {}
  Word operator()(Word value) const { return moved(value, bits_); }

 private:
  Word bits_;
};

// The same, to nearest.
class Rounder {
 public:
  explicit Rounder(int32_t bits) : shift_(bits + 1) {}
  Word operator()(Word value) const { return (shift_(value) + word(1)) >> 1; }

 private:
  Shift shift_;
};

// An exact sum of up to 2^15 numbers from 0 to 2^29, in any order.
class Tally {
 public:
  void add(Word value) {
    all_ += value;
    high_ += value >> kLowBits;
  }

  [[gnu::always_inline]] uint64_t total() const {
    int32_t sums[2];
    reduce_both(high_, all_, kPlus, sums);
    const uint64_t high = uint64_t{static_cast<uint32_t>(sums[0])} << kLowBits;
    return high + static_cast<uint32_t>(sums[1] - high);
  }

 private:
  static constexpr int32_t kLowBits = 14;
  Word all_ = word(0);  // wraps
  Word high_ = word(0);
};

// Two at a time: the compiler cannot overlap one's work with the next's if a store lies between.
[[gnu::always_inline]] inline void transform(const Word* first, const Word* second, Word* result, uint32_t size,
                                             auto combine) {
  uint32_t i = 0;
  for (; kWordLanes > 1 && i + 1 < size; i += 2) {
    const Word pair[] = {combine(first[i], second[i]), combine(first[i + 1], second[i + 1])};
    result[i] = pair[0];
    result[i + 1] = pair[1];
  }
  for (; i < size; ++i) result[i] = combine(first[i], second[i]);
}

// Some vectors of a row.
struct Row {
  Word* words;
  uint32_t size;  // in Words
  int32_t exponent;

  static Row at(const Memory& memory, wire::Rows rows, uint32_t index, uint32_t blocks, uint32_t first = 0) {
    int32_t* const start = rows.at(memory, index);
    return {reinterpret_cast<Word*>(start + (1 + first) * kLanes), blocks * kWords, *start};
  }

  // Its largest magnitude, and how many bits that has.
  [[gnu::always_inline]] uint32_t largest() const {
    Word result = word(0);
    for (uint32_t i = 0; i < size; ++i) result = larger(result, magnitude(words[i]));
    return reduced(result, kLarger);
  }
  [[gnu::always_inline]] int32_t bits() const { return bit_width(largest()); }
};

// One over the root of a row's mean square. Its numbers are shifted `up` to their full bits for that.
[[gnu::always_inline]] inline Real inverse_rms(Row row, int32_t up, Real inverse_width, Real epsilon) {
  const Shift shift(up);
  Tally squares;
  for (uint32_t i = 0; i < row.size; ++i) squares.add(half_times(shift(row.words[i]), shift(row.words[i])));
  return inverse_root(real(squares.total(), 2 * (row.exponent - up) + 31) * inverse_width + epsilon);
}

// The norm's result may overwrite its input.
[[gnu::always_inline]] inline Row normalised(const Memory& memory, const wire::Norm& norm, Row input, Word* result) {
  const int32_t up = kFullBits - input.bits();
  const Shift shift(up);
  const int32_t exponent = input.exponent - up;
  const Real factor = inverse_rms(input, up, norm.inverse_width, norm.epsilon);

  const Row gains = Row::at(memory, {norm.gains, 0}, 0, 0);
  const Word mantissa = word(static_cast<int32_t>(factor.mantissa));
  transform(input.words, gains.words, result, input.size,
            [&](Word value, Word gain) { return half_times(times(shift(value), gain), mantissa); });
  return {result, input.size, exponent + gains.exponent + factor.exponent + 2 * 31};
}

}  // namespace hexane::kernels
