// Fixed-point arithmetic on Words, which are vectors on the DSP and single numbers on the host. Sums wrap on both.
// "Qn" is a number times 2^n.
#pragma once

#include "dsp/wire/operand.h"

#ifdef __HVX__
#include "dsp/hvx/words.h"
#else
#include "dsp/twin/words.h"
#endif

namespace hexane::kernels {

// Unrolled, so that a Quad stays in registers.
[[gnu::always_inline]] inline void each_channel(auto visit) {
  visit(0);
  visit(1);
  visit(2);
  visit(3);
}

inline Word within_reach(Word value, Word reach) { return smaller(larger(value, -reach), reach); }

// Shifts to the left, or to the right if `bits` is negative.
inline Word shifted(Word value, int32_t bits) { return bits >= 0 ? value << bits : value >> -bits; }

// Applies a Factor, rounding half up. Where that would overflow, the result is still far outside 16 bits.
class Scaler {
 public:
  Scaler() = default;
  explicit Scaler(wire::Factor factor)
      : mantissa_(word(factor.mantissa)), shift_(factor.shift & 31), boost_(factor.boost & 31) {}

  [[gnu::always_inline]] Word operator()(Word value) const {
    if (boost_ != 0) [[unlikely]] {
      value = within_reach(value, word(1 << 30 >> boost_)) << boost_;
    }
    return (times(value, mantissa_) + word(static_cast<int32_t>(1U << shift_ >> 1))) >> shift_;
  }

 private:
  Word mantissa_;
  int32_t shift_;
  int32_t boost_;
};

// Reads an operand, less its zero point.
class Reader {
 public:
  explicit Reader(const wire::Operand& operand)
      : zero_point_(word(operand.zero_point)), high_mask_(word(operand.high != 0 ? -1 : 0)), high_(operand.high) {}

  [[gnu::always_inline]] Quad operator()(Word low, Word high) const {
    Quad values = widen(low, high & high_mask_);
    each_channel([&](int c) { values.channel[c] -= zero_point_; });
    return values;
  }

  [[gnu::always_inline]] Quad operator()(const uint8_t* low) const {
    return (*this)(*reinterpret_cast<const Word*>(low), *reinterpret_cast<const Word*>(low + high_));
  }

 private:
  Word zero_point_;
  Word high_mask_;
  uint32_t high_;
};

// Adds an operand's zero point, saturates, and stores.
class Writer {
 public:
  explicit Writer(const wire::Operand& operand, int32_t floor = 0)
      : zero_point_(word(operand.zero_point)),
        floor_(word(floor * 0x10001)),
        ceiling_(word(operand.largest() * 0x10001)),
        high_(operand.high) {}

  [[gnu::always_inline]] void to_bytes(Quad values, Word& low, Word& high) const {
    each_channel([&](int c) { values.channel[c] += zero_point_; });
    narrow(values, 0, floor_, ceiling_, low, high);
  }

  // With 8 bits, the low bytes land on the high ones.
  [[gnu::always_inline]] void operator()(uint8_t* low, const Quad& values) const {
    to_bytes(values, *reinterpret_cast<Word*>(low), *reinterpret_cast<Word*>(low + high_));
  }

  // For values that have the zero point already, and up to 15 bits to shift out.
  [[gnu::always_inline]] void store(uint8_t* low, const Quad& values, int32_t shift) const {
    narrow(values, shift, floor_, ceiling_, *reinterpret_cast<Word*>(low), *reinterpret_cast<Word*>(low + high_));
  }

 private:
  Word zero_point_;
  Word floor_;
  Word ceiling_;
  uint32_t high_;
};

// An exact sum of up to 2^24 numbers within 2^30.
class Total {
 public:
  void add(Word value) {
    low_ += value;
    high_ += low_ >> kLowBits;
    low_ &= word((1 << kLowBits) - 1);
  }

  // Times 2^bits, which must fit.
  Word moved(int32_t bits) const {
    // So far to the left, the high part of what fits is only a sign, and falls out.
    return bits + kLowBits > 31 ? ((high_ << kLowBits) + low_) << bits
                                : shifted(high_, bits + kLowBits) + shifted(low_, bits);
  }

 private:
  static constexpr int32_t kLowBits = 24;
  Word low_ = word(0);
  Word high_ = word(0);
};

// 1 / x in Q29, for x from a half to 1 in Q31. Newton's steps square the straight line's error of 1/17.
inline Word reciprocal(Word x) {
  constexpr int64_t kOne = 1 << 29;
  Word y = word(48 * kOne / 17) - times(x, word(32 * kOne / 17));
  for (int step = 0; step < 3; ++step) y = times(y, word(2 * kOne) - times(x, y)) << 2;
  return y;
}

// 1 / sqrt(x) in Q29, for x from a quarter to 1 in Q31.
inline Word reciprocal_root(Word x) {
  Word y = word(11 << 26);
  for (int step = 0; step < 6; ++step) y = times(y, (word(3 << 27) - times(times(y, y), x)) << 2) << 1;
  return y;
}

consteval int32_t q28(double value) { return static_cast<int32_t>(value * (1 << 28)); }

// 2^-x in Q28, for x from 0 in Q24. The polynomial is within 4e-6 of it on [0, 1).
template <Word (&kTimes)(Word, Word)>
[[gnu::always_inline]] inline Word halved(Word x) {
  const Word fraction = (x & word((1 << 24) - 1)) << 7;
  Word y = word(q28(0.00676031));
  y = kTimes(y, fraction) + word(q28(-0.05305999));
  y = kTimes(y, fraction) + word(q28(0.23933180));
  y = kTimes(y, fraction) + word(q28(-0.69302820));
  y = kTimes(y, fraction) + word(q28(0.99999734));
  return y >> (smaller(x >> 24, word(31)) & word(31));
}

}  // namespace hexane::kernels
