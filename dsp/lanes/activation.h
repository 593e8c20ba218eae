// The activation functions of a language model's gates.
#pragma once

#include "dsp/lanes/rows.h"

namespace hexane::kernels {

using wire::SwiGlu;

// In Q30, for x in Q24 and as a power of two. It is within 4e-4 of its own size.
[[gnu::always_inline]] inline Word sigmoid(Word x) {
  const auto polynomial = [](Word at, double first, auto... rest) {
    const auto q30 = [](double value) { return word(static_cast<int32_t>(value * (1 << 30))); };
    Word y = q30(first);
    ((y = half_times(y, at) + q30(rest)), ...);
    return y;
  };
  const Word size = magnitude(x);
  const Word fraction = polynomial((size & word((1 << 24) - 1)) << 7, -0.0390122, 0.2300705, -0.6910209, 0.9999253);
  const Word small = moved(fraction, -smaller(size >> 24, word(31)));
  const Word of_size = polynomial(small << 1, -0.1044801, 0.4179293, -0.7705681, 0.9534206, -0.9962761, 0.9999490);
  const Word negative = x >> 31;
  return half_times((small & negative) | (word(1 << 30) & ~negative), of_size) << 1;
}

// Applies one to the numbers of a row. Its results have their full bits, or nearly.
template <uint32_t kActivation>
class Activation {
 public:
  [[gnu::always_inline]] explicit Activation(Row row) : Activation(row.exponent, 31 - row.bits()) {}

  int32_t exponent() const { return exponent_; }

  [[gnu::always_inline]] Word operator()(Word x) const {
    if constexpr (kActivation == SwiGlu::kIdentity) return full_(x);
    const Word share = sigmoid(argument(fixed_(within_reach(x, reach_))));
    return kActivation == SwiGlu::kSigmoid ? share : times(full_(x), share);
  }

 private:
  // Beyond 64 the sigmoid is flat, so it takes numbers in Q25.
  static int32_t to_fixed(int32_t exponent) { return static_cast<int32_t>(wire::clamp(exponent + 25, -31, 30)); }

  [[gnu::always_inline]] Activation(int32_t exponent, int32_t up)
      : exponent_(kActivation == SwiGlu::kSigmoid ? -30 : exponent - up + (kActivation != SwiGlu::kIdentity ? 1 : 0)),
        full_(up),
        fixed_(to_fixed(exponent)),
        reach_(word(INT32_MAX >> max(to_fixed(exponent), 0))) {}

  // From Q25. GELU by tanh is x * sigmoid(sqrt(8 / pi) * (x + 0.044715 x^3)).
  [[gnu::always_inline]] static Word argument(Word x) {
    constexpr double kLog2E = 1.4426950408889634;
    constexpr double kSlope = 1.5957691216057308 * kLog2E;
    const auto q27 = [](double value) { return word(static_cast<int32_t>(value * (1 << 27))); };
    if constexpr (kActivation != SwiGlu::kGeluTanh) return half_times(x, q27(8 * kLog2E));
    const Word near = within_reach(x, word(8 << 25)) << 2;
    const Word slope = half_times(half_times(near, near) << 1, q27(128 * 0.044715 * kSlope)) + q27(kSlope);
    return half_times(near, slope) << 1;
  }

  int32_t exponent_;
  Shift full_;
  Shift fixed_;
  Word reach_;
};

}  // namespace hexane::kernels
