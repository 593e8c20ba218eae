// What the decoder's kernels in lanes/ need besides Words: here, in HVX.
#pragma once

#include "dsp/hvx/words.h"

namespace hexane::kernels {

constexpr uint32_t kWordLanes = kLanes;

inline Word magnitude(Word a) { return Q6_Vw_vabs_Vw_sat(a); }

// To the left, or to the right by a negative number; by 31 at most.
inline Word moved(Word a, Word bits) { return Q6_Vw_vasl_VwVw(a, bits); }

// As `times`, at half the cost, by only the upper 16 bits of b.
inline Word half_times(Word a, Word b) { return Q6_Vw_vmpyo_VwVh_s1_rnd_sat(a, b); }

inline Word halves(Word low, Word high) { return Q6_Vh_vshuffe_VhVh(high, low); }

inline int32_t reduced(Word lanes, auto combine) { return Q6_R_vextract_VR(across_lanes(lanes, combine), 0); }

// Of a run of Words: the number whose index differs from each one's in this bit.
inline Word partner(const Word* words, uint32_t index, uint32_t bit) {
  return Q6_V_vdelta_VV(words[index], Q6_Vb_vsplat_R(bit * sizeof(int32_t)));
}

// Reduces each of up to 32 vectors, which it overwrites, to a lane of `result`. The other lanes get 0.
[[gnu::always_inline]] inline void fold(Word (&vectors)[kLanes], uint32_t count, Word* result, auto combine) {
#pragma unroll
  for (uint32_t level = 1; level < kLanes; level *= 2) {
    if (count % 2 != 0) vectors[count++] = word(0);
    count /= 2;
    for (uint32_t i = 0; i < count; ++i) {
      const HVX_VectorPair dealt = Q6_W_vdeal_VVR(vectors[2 * i + 1], vectors[2 * i], -4);
      vectors[i] = combine(Q6_V_lo_W(dealt), Q6_V_hi_W(dealt));
    }
  }
  *result = vectors[0];
}

// The low bytes of four vectors.
inline void to_bytes(const Word* words, uint8_t* bytes) {
  *reinterpret_cast<Vector*>(bytes) =
      Q6_Vb_vpacke_VhVh(Q6_Vh_vpacke_VwVw(words[3], words[2]), Q6_Vh_vpacke_VwVw(words[1], words[0]));
}

// A vector of words from the first 32 of a vector of bytes.
inline void from_bytes(const uint8_t* bytes, Word* words) {
  *words = Q6_V_lo_W(Q6_Wuw_vunpack_Vuh(Q6_V_lo_W(Q6_Wuh_vunpack_Vub(*reinterpret_cast<const Vector*>(bytes)))));
}

// Multiplies the signed halves of each of `count` vectors by those of a number, and sums the low and the high apart.
[[gnu::always_inline]] inline void multiply_halves(const int32_t* vectors, const int32_t* numbers, uint32_t count,
                                                   Word* low, Word* high) {
  constexpr uint32_t kRun = 32;
  const auto* next = reinterpret_cast<const Vector*>(vectors);
  HVX_VectorPair sums = Q6_W_vcombine_VV(word(0), word(0));
  for (; count >= kRun; count -= kRun, next += kRun, numbers += kRun) {
    if (count > kRun) prefetch(next + kRun, min(count - kRun, kRun) * kVectorBytes);
#pragma unroll
    for (uint32_t i = 0; i < kRun; ++i) sums = Q6_Ww_vmpyacc_WwVhRh(sums, next[i], numbers[i]);
  }
#pragma nounroll
  for (uint32_t i = 0; i < count; ++i) sums = Q6_Ww_vmpyacc_WwVhRh(sums, next[i], numbers[i]);
  *low = Q6_V_lo_W(sums);
  *high = Q6_V_hi_W(sums);
}

}  // namespace hexane::kernels
