// The numbers that the kernels in lanes/ compute with: here, 32 at a time.
#pragma once

#include "dsp/hvx/vector.h"
#include "dsp/wire/operand.h"

namespace hexane::kernels {

using Word = Vector;

inline Word word(int32_t value) { return splat(value); }
inline Word smaller(Word a, Word b) { return Q6_Vw_vmin_VwVw(a, b); }
inline Word larger(Word a, Word b) { return Q6_Vw_vmax_VwVw(a, b); }
inline Word leading_zeros(Word a) { return Q6_Vuw_vcl0_Vuw(a); }

// a * b / 2^31, rounded half up and saturated.
inline Word times(Word a, Word b) { return Q6_Vw_vmpyoacc_VwVwVh_s1_rnd_sat_shift(Q6_Vw_vmpye_VwVuh(a, b), a, b); }

// a times the low 16 bits of b, without a sign, over 2^16 and rounded down.
inline Word low_times(Word a, Word b) { return Q6_Vw_vmpye_VwVuh(a, b); }

// The part of the next line that lies below these bytes, if it is in DDR.
inline void prefetch_below(const wire::Operand& operand, const uint8_t* first, uint32_t bytes) {
  if (operand.start.buffer == wire::kVtcm || operand.repeat != wire::Operand::kNone) return;
  prefetch(first + operand.pitch, bytes);
  if (operand.high != 0) prefetch(first + operand.pitch + operand.high, bytes);
}

// The four bytes of each lane, widened.
using Quad = Sums;

inline Quad widen(Word low, Word high) {
  const HVX_VectorPair even = Q6_Wuw_vzxt_Vuh(Q6_Vb_vshuffe_VbVb(high, low));
  const HVX_VectorPair odd = Q6_Wuw_vzxt_Vuh(Q6_Vb_vshuffo_VbVb(high, low));
  return {{Q6_V_lo_W(even), Q6_V_lo_W(odd), Q6_V_hi_W(even), Q6_V_hi_W(odd)}};
}

// The same for `low_times`, at less cost: the upper 16 bits are arbitrary.
inline Quad low_halves(Word low, Word high) {
  const Vector even = Q6_Vb_vshuffe_VbVb(high, low);
  const Vector odd = Q6_Vb_vshuffo_VbVb(high, low);
  return {{even, odd, Q6_Vh_vshuffo_VhVh(even, even), Q6_Vh_vshuffo_VhVh(odd, odd)}};
}

// Shifts right by up to 15 bits. Clamps to 16 bits, then to the bounds, which are in both halves of their words.
inline void narrow(const Quad& values, int32_t shift, Word floor, Word ceiling, Word& low, Word& high) {
  const auto halves = [&](uint32_t c) {
    const Vector saturated = Q6_Vuh_vasr_VwVwR_sat(values.channel[c + 2], values.channel[c], shift);
    return Q6_Vuh_vmin_VuhVuh(Q6_Vuh_vmax_VuhVuh(saturated, floor), ceiling);
  };
  const Vector even = halves(0);
  const Vector odd = halves(1);
  high = Q6_Vb_vshuffo_VbVb(odd, even);
  low = Q6_Vb_vshuffe_VbVb(odd, even);
}

}  // namespace hexane::kernels
