// What the decoder's kernels in lanes/ need besides Words: here, in HVX.
#pragma once

#include "dsp/hvx/words.h"
#include "dsp/wire/decoder.h"

namespace hexane::kernels {

constexpr uint32_t kWordLanes = kLanes;

inline Word magnitude(Word a) { return Q6_Vw_vabs_Vw_sat(a); }

// Shifts to the left, or to the right by a negative number; by 31 at most.
inline Word moved(Word a, Word bits) { return Q6_Vw_vasl_VwVw(a, bits); }

// As `times`, at half the cost, by only the upper 16 bits of b.
inline Word half_times(Word a, Word b) { return Q6_Vw_vmpyo_VwVh_s1_rnd_sat(a, b); }

inline Word halves(Word low, Word high) { return Q6_Vh_vshuffe_VhVh(high, low); }

inline int32_t reduced(Word lanes, auto combine) { return Q6_R_vextract_VR(across_lanes(lanes, combine), 0); }

// Reduces the lanes of two Words for the price of one.
[[gnu::always_inline]] inline void reduce_both(Word first, Word second, auto combine, int32_t (&results)[2]) {
  const HVX_VectorPair shuffled = Q6_W_vshuff_VVR(second, first, sizeof(int32_t));
  Word lanes = combine(Q6_V_lo_W(shuffled), Q6_V_hi_W(shuffled));
#pragma unroll
  for (uint32_t bytes = sizeof(results); bytes < kVectorBytes; bytes *= 2)
    lanes = combine(lanes, Q6_V_vror_VR(lanes, bytes));
  results[0] = Q6_R_vextract_VR(lanes, 0);
  results[1] = Q6_R_vextract_VR(lanes, sizeof(int32_t));
}

// Of a run of Words: the number whose index differs from each one's in this bit.
inline Word partner(const Word* words, uint32_t index, uint32_t bit) {
  return Q6_V_vdelta_VV(words[index], Q6_Vb_vsplat_R(bit * sizeof(int32_t)));
}

// Halves the lanes that each block has in two vectors, to make one.
[[gnu::always_inline]] inline Word merged(Word first, Word second, auto combine) {
  const HVX_VectorPair dealt = Q6_W_vdeal_VVR(second, first, -4);
  return combine(Q6_V_lo_W(dealt), Q6_V_hi_W(dealt));
}

// Reduces each of up to 32 blocks to a lane of `result`, whose other lanes get 0. `make` gives the blocks four at a
// time.
[[gnu::always_inline]] inline void fold(uint32_t count, Word* result, auto combine, auto make) {
  constexpr uint32_t kSpan = wire::Codes::kSpan;
  Word spans[kLanes / kSpan];
  // The empty statement keeps this from becoming a call of memset.
  Word zero = word(0);
  asm("" : "+v"(zero));
#pragma unroll
  for (Word& span : spans) span = zero;
  for (uint32_t first = 0; first < count; first += kSpan) {
    Word blocks[kSpan];
    make(first, blocks);
    spans[first / kSpan] =
        merged(merged(blocks[0], blocks[1], combine), merged(blocks[2], blocks[3], combine), combine);
  }
  const auto half = [&](const Word* four) {
    return merged(merged(four[0], four[1], combine), merged(four[2], four[3], combine), combine);
  };
  *result = merged(half(spans), half(spans + 4), combine);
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

// Writes each of `count` numbers into a vector of its own.
[[gnu::always_inline]] inline void scatter(const Word* words, uint32_t count, int32_t* lane) {
  const auto* pairs = reinterpret_cast<const uint64_t*>(words);
  asm("" : "+r"(pairs) : : "memory");  // or each number would be extracted from its register
#pragma unroll 8
  for (uint32_t i = 0; i < count / 2; ++i) {
    const uint64_t pair = pairs[i];
    lane[2 * i * kLanes] = static_cast<int32_t>(pair);
    lane[(2 * i + 1) * kLanes] = static_cast<int32_t>(pair >> 32);
  }
}

}  // namespace hexane::kernels
