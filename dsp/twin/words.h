// The numbers that the kernels in lanes/ compute with: here, one at a time. dsp/hvx/words.h says what each function
// does.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "dsp/twin/view.h"
#include "dsp/wire/operand.h"

namespace hexane::kernels {

using Word = int32_t;

inline Word word(int32_t value) { return value; }
inline Word smaller(Word a, Word b) { return std::min(a, b); }
inline Word larger(Word a, Word b) { return std::max(a, b); }
inline Word leading_zeros(Word a) { return std::countl_zero(static_cast<uint32_t>(a)); }

inline Word times(Word a, Word b) {
  return static_cast<Word>(std::min<int64_t>((int64_t{a} * b + (1 << 30)) >> 31, INT32_MAX));
}

inline Word low_times(Word a, Word b) { return static_cast<Word>(int64_t{a} * (b & 0xffff) >> 16); }

inline void prefetch_below(const wire::Operand&, const uint8_t*, uint32_t) {}

struct Quad {
  Word channel[kPlaneChannels];
};

inline Quad widen(Word low, Word high) {
  Quad values{};
  for (uint32_t c = 0; c < kPlaneChannels; ++c) values.channel[c] = (low >> 8 * c & 0xff) | (high >> 8 * c & 0xff) << 8;
  return values;
}

inline Quad low_halves(Word low, Word high) { return widen(low, high); }

inline void narrow(const Quad& values, int32_t shift, Word floor, Word ceiling, Word& low, Word& high) {
  Word lows = 0;
  Word highs = 0;
  for (uint32_t c = 0; c < kPlaneChannels; ++c) {
    const Word value = std::min(std::max(values.channel[c] >> shift, floor & 0xffff), ceiling & 0xffff);
    lows |= (value & 0xff) << 8 * c;
    highs |= value >> 8 << 8 * c;
  }
  high = highs;
  low = lows;
}

}  // namespace hexane::kernels
