// Vector helpers that the kernels share. All are integer, and all exist on v68.
#pragma once

#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>
#include <stdint.h>

#include "dsp/wire/fixed_point.h"
#include "dsp/wire/memory.h"

namespace hexane::kernels {

using Vector = HVX_Vector;
using Mask = HVX_VectorPred;
using wire::kLanes;
using wire::kPlaneChannels;
using wire::kVectorBytes;

constexpr uint32_t min(uint32_t a, uint32_t b) { return a < b ? a : b; }

inline Vector splat(uint32_t word) { return Q6_V_vsplat_R(word); }

// The aligned vector that holds this byte.
inline Vector* vector_at(uintptr_t address) { return reinterpret_cast<Vector*>(address & ~(kVectorBytes - 1)); }

inline Vector lane_numbers() {
  return Vector{0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
}

inline Mask only_lane(uint32_t lane) { return Q6_Q_vcmp_eq_VwVw(lane_numbers(), splat(lane)); }

// Lanes in [0, limit). Negative ones are large when read as unsigned, so one comparison checks both ends.
inline Mask within(Vector values, Vector limit) { return Q6_Q_vcmp_gt_VuwVuw(limit, values); }

// Leaves the combination of all lanes in every lane.
Vector across_lanes(Vector values, auto combine) {
#pragma unroll
  for (uint32_t bytes = kPlaneChannels; bytes < kVectorBytes; bytes *= 2) {
    values = combine(values, Q6_V_vror_VR(values, bytes));
  }
  return values;
}

// Makes one run of four: an element of `bytes` from each in turn.
[[gnu::always_inline]] inline void interleave(Vector (&runs)[kPlaneChannels], int bytes) {
  const HVX_VectorPair first = Q6_W_vshuff_VVR(runs[1], runs[0], -bytes);
  const HVX_VectorPair second = Q6_W_vshuff_VVR(runs[3], runs[2], -bytes);
  const HVX_VectorPair low = Q6_W_vshuff_VVR(Q6_V_lo_W(second), Q6_V_lo_W(first), -2 * bytes);
  const HVX_VectorPair high = Q6_W_vshuff_VVR(Q6_V_hi_W(second), Q6_V_hi_W(first), -2 * bytes);
  runs[0] = Q6_V_lo_W(low);
  runs[1] = Q6_V_hi_W(low);
  runs[2] = Q6_V_lo_W(high);
  runs[3] = Q6_V_hi_W(high);
}

// How l2fetch is told of a run of vectors.
constexpr uint64_t fetch_box(uint32_t vectors) {
  constexpr uint32_t kMaxLines = 255;
  return uint64_t{kVectorBytes} << 32 | kVectorBytes << 16 | min(vectors, kMaxLines);
}

// Starts reading DDR into L2 in the background. The range must be mapped.
inline void fetch(const void* start, uint64_t box) { __builtin_HEXAGON_Y5_l2fetch(const_cast<void*>(start), box); }
inline void prefetch(const void* start, uint32_t bytes) { fetch(start, fetch_box(bytes / kVectorBytes)); }

// The same, for an activation. Most are in VTCM, which needs none.
inline void prefetch(wire::Address address, const Vector* start, uint32_t vectors) {
  if (address.buffer != wire::kVtcm && vectors > 0) fetch(start, fetch_box(vectors));
}

// 32-bit sums for the four channels of a plane.
struct Sums {
  Vector channel[kPlaneChannels];

  static Sums all(Vector value) { return {{value, value, value, value}}; }

  void add(Vector plane) {
#pragma unroll
    for (uint32_t c = 0; c < kPlaneChannels; ++c) channel[c] = Q6_Vw_vrmpyacc_VwVubRb(channel[c], plane, 1 << 8 * c);
  }
};

// Scale::half_steps, with a Scale in each lane.
inline Vector half_steps(Vector sums, Vector scales) {
  const Vector field = splat(wire::Scale::kMaxShift);
  const Vector boost = Q6_V_vand_VV(Q6_Vuw_vlsr_VuwR(scales, wire::Scale::kBoostBit), field);
  const Vector shifted = Q6_Vw_vasl_VwVw(sums, boost);
  const Vector saturated = Q6_V_vxor_VV(Q6_Vw_vasr_VwR(sums, 31), splat(INT32_MAX));
  const Vector boosted = Q6_V_vmux_QVV(Q6_Q_vcmp_eq_VwVw(Q6_Vw_vasr_VwVw(shifted, boost), sums), shifted, saturated);
  return Q6_Vw_vasr_VwVw(Q6_Vw_vmpyo_VwVh_s1_sat(boosted, scales), Q6_V_vand_VV(scales, field));
}

// Output::from_half_steps. Saturating to 16 bits on the way loses nothing: it is far outside the 8-bit range.
class Narrower {
 public:
  explicit Narrower(wire::Output range)
      : zero_point_(Q6_Vh_vsplat_R(2 * range.zero_point)),
        min_(Q6_Vb_vsplat_R(range.min)),
        max_(Q6_Vb_vsplat_R(range.max)) {}

  // `even` has channels 0 and 2 of each pixel in its halfwords, `odd` channels 1 and 3.
  Vector operator()(Vector even, Vector odd) const {
    const Vector bytes =
        Q6_Vub_vasr_VhVhR_rnd_sat(Q6_Vh_vadd_VhVh_sat(odd, zero_point_), Q6_Vh_vadd_VhVh_sat(even, zero_point_), 1);
    return Q6_Vub_vmin_VubVub(Q6_Vub_vmax_VubVub(bytes, min_), max_);
  }

  Vector operator()(const Sums& half_steps) const {
    const auto& channel = half_steps.channel;
    return (*this)(Q6_Vh_vsat_VwVw(channel[2], channel[0]), Q6_Vh_vsat_VwVw(channel[3], channel[1]));
  }

 private:
  Vector zero_point_;
  Vector min_;
  Vector max_;
};

}  // namespace hexane::kernels
