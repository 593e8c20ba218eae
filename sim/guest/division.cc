// Hexagon has no divide instruction, so the compiler calls these.
#include "sim/guest/log.h"
#include "sim/guest/system.h"

namespace {

template <typename Unsigned>
struct Division {
  Unsigned quotient;
  Unsigned remainder;
};

template <typename Unsigned>
Division<Unsigned> divide(Unsigned dividend, Unsigned divisor) {
  if (divisor == 0) hexane::sim::crash("The skel divided an integer by zero.");
  if (dividend < divisor) return {0, dividend};
  Unsigned quotient = 0;
  for (int shift = __builtin_clzg(divisor) - __builtin_clzg(dividend); shift >= 0; --shift) {
    const bool fits = dividend >= divisor << shift;
    if (fits) dividend -= divisor << shift;
    quotient = quotient << 1 | fits;
  }
  return {quotient, dividend};
}

template <typename Unsigned>
Unsigned negate_if(bool negative, Unsigned value) {
  return negative ? -value : value;
}

template <typename Unsigned, typename Signed>
Division<Unsigned> divide_signed(Signed a, Signed b) {
  const auto [quotient, remainder] = divide(negate_if<Unsigned>(a < 0, a), negate_if<Unsigned>(b < 0, b));
  return {negate_if((a < 0) != (b < 0), quotient), negate_if(a < 0, remainder)};
}

constexpr uint64_t kSign = 1ULL << 63;
constexpr uint64_t kLeadingBit = 1ULL << 52;
constexpr uint64_t kInfinity = 0x7ffULL << 52;
constexpr uint64_t kNan = ~0ULL;  // the one that Hexagon's own instructions make

// A positive, finite double whose significand has its leading bit set, even if it was subnormal.
struct Normalised {
  explicit Normalised(uint64_t bits) : significand(bits % kLeadingBit), exponent(bits / kLeadingBit) {
    if (exponent != 0) {
      significand |= kLeadingBit;
      return;
    }
    for (exponent = 1; significand < kLeadingBit; --exponent) significand <<= 1;
  }
  uint64_t significand;
  int exponent;
};

// Works on the bits of doubles with no sign, and rounds to nearest even.
uint64_t divide_magnitudes(uint64_t dividend, uint64_t divisor) {
  if (dividend > kInfinity || divisor > kInfinity) return kNan;
  if (dividend == 0 || divisor == kInfinity) return dividend == divisor ? kNan : 0;
  if (dividend == kInfinity || divisor == 0) return kInfinity;

  const Normalised a(dividend);
  const Normalised b(divisor);
  const int below_one = a.significand < b.significand;
  const int exponent = a.exponent - b.exponent + 1023 - below_one;
  if (exponent >= 0x7ff) return kInfinity;

  // One bit more than the result has room for, to round by.
  const int bits = exponent > 0 ? 54 : 53 + exponent;
  uint64_t remainder = a.significand << below_one;
  uint64_t quotient = 0;
  for (int i = 0; i < bits; ++i) {
    const bool fits = remainder >= b.significand;
    remainder = (fits ? remainder - b.significand : remainder) << 1;
    quotient = quotient << 1 | fits;
  }
  const bool round_up = (quotient & 1) != 0 && (remainder != 0 || (quotient & 2) != 0);
  // The leading bit, and any carry from rounding, add to the exponent.
  return (exponent > 0 ? exponent - 1 : 0) * kLeadingBit + (quotient >> 1) + round_up;
}

}  // namespace

uint32_t __hexagon_udivsi3(uint32_t dividend, uint32_t divisor) { return divide(dividend, divisor).quotient; }
uint32_t __hexagon_umodsi3(uint32_t dividend, uint32_t divisor) { return divide(dividend, divisor).remainder; }
uint64_t __hexagon_udivdi3(uint64_t dividend, uint64_t divisor) { return divide(dividend, divisor).quotient; }
uint64_t __hexagon_umoddi3(uint64_t dividend, uint64_t divisor) { return divide(dividend, divisor).remainder; }
int32_t __hexagon_divsi3(int32_t dividend, int32_t divisor) {
  return divide_signed<uint32_t>(dividend, divisor).quotient;
}
int32_t __hexagon_modsi3(int32_t dividend, int32_t divisor) {
  return divide_signed<uint32_t>(dividend, divisor).remainder;
}
int64_t __hexagon_divdi3(int64_t dividend, int64_t divisor) {
  return divide_signed<uint64_t>(dividend, divisor).quotient;
}
int64_t __hexagon_moddi3(int64_t dividend, int64_t divisor) {
  return divide_signed<uint64_t>(dividend, divisor).remainder;
}

double __hexagon_divdf3(double dividend, double divisor) {
  const auto a = __builtin_bit_cast(uint64_t, dividend);
  const auto b = __builtin_bit_cast(uint64_t, divisor);
  return __builtin_bit_cast(double, ((a ^ b) & kSign) | divide_magnitudes(a & ~kSign, b & ~kSign));
}

// A double has over twice a float's precision, so rounding twice gives the same result as rounding once.
float __hexagon_divsf3(float dividend, float divisor) { return __hexagon_divdf3(dividend, divisor); }
