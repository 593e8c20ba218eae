// The Walsh-Hadamard transform, a rotation that spreads a few large numbers over all.
#pragma once

#include "dsp/lanes/rows.h"

namespace hexane::kernels {

// The results are 2^this too small for a rotation, so that none can overflow.
constexpr int32_t kHadamardExponent = 3;

// Of a vector, in Sylvester's order, and not scaled.
[[gnu::always_inline]] inline void butterflies(Word* words) {
  for (uint32_t bit = 1; bit < kLanes; bit *= 2) {
    Word results[kWords];
    for (uint32_t i = 0; i < kWords; ++i) {
      const Word other = partner(words, i, bit);
      const Word lanes = lane_numbers() + word(static_cast<int32_t>(i));
      results[i] = (lanes & word(static_cast<int32_t>(bit))) == 0 ? other + words[i] : other - words[i];
    }
    for (uint32_t i = 0; i < kWords; ++i) words[i] = results[i];
  }
}

// Of the 64 numbers of two vectors.
[[gnu::always_inline]] inline void hadamard(Word* first, Word* second) {
  for (uint32_t i = 0; i < kWords; ++i) {
    const Word a = first[i] >> 2 * kHadamardExponent;
    const Word b = second[i] >> 2 * kHadamardExponent;
    first[i] = a + b;
    second[i] = a - b;
  }
  butterflies(first);
  butterflies(second);
}

}  // namespace hexane::kernels
