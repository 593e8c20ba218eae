#include "dsp/hvx/tail.h"

namespace hexane::kernels {
namespace {

using wire::Tail;

// Leaves lane 4 * pixel + output with its sum.
template <uint32_t kPixels, bool kAligned>
Vector sums_of(const Vector (*runs)[2], const uint8_t* weights, uint32_t count) {
  const auto shift = -reinterpret_cast<uintptr_t>(weights);
  const Vector* ends = vector_at(reinterpret_cast<uintptr_t>(weights) + kVectorBytes - 1);  // of each run of weights
  Vector before = *vector_at(reinterpret_cast<uintptr_t>(weights));
  Vector spreads[kPlaneChannels];
#pragma unroll
  for (uint32_t i = 0; i < kPlaneChannels; ++i)
    spreads[i] = ((lane_numbers() & 3) ^ static_cast<int32_t>(i)) * 0x04040404;

  Vector sums[Tail::kMaxPixels] = {};
  for (uint32_t i = 0; i < count; ++i) {
    const Vector end = ends[i];
    const Vector eight = kAligned ? end : Q6_V_vlalign_VVR(end, before, shift);
    before = end;
#pragma unroll
    for (uint32_t p = 0; p < kPixels; ++p)
      sums[p] = Q6_Vw_vrmpyacc_VwVubVb(sums[p], Q6_V_vdelta_VV(runs[i][p / 4], spreads[p % 4]), eight);
  }
#pragma unroll
  for (uint32_t left = Tail::kMaxPixels / 2; left > 0; left /= 2) {
#pragma unroll
    for (uint32_t p = 0; p < left; ++p) {
      const HVX_VectorPair dealt = Q6_W_vdeal_VVR(sums[2 * p + 1], sums[2 * p], -16);
      if (p * Tail::kMaxPixels < kPixels * left)
        sums[p] = Q6_V_lo_W(dealt) + Q6_V_hi_W(dealt);
      else
        sums[p] = Q6_V_vzero();
    }
  }
  return sums[0];
}

template <bool kAligned>
constexpr decltype(&sums_of<1, true>) kLoops[] = {sums_of<1, kAligned>, sums_of<2, kAligned>, sums_of<3, kAligned>,
                                                  sums_of<4, kAligned>, sums_of<5, kAligned>, sums_of<6, kAligned>,
                                                  sums_of<7, kAligned>, sums_of<8, kAligned>};

}  // namespace

void TailPixels::gather(const Vector* last, uint32_t pitch, uint32_t depth) {
  if (source_ == last) return;
  source_ = last;
  for (uint32_t i = 0; i < depth / Tail::kSteps; ++i) {
    Vector fours[2] = {};
#pragma unroll
    for (uint32_t step = 0; step < Tail::kSteps; ++step, last += pitch)
      fours[step / 4] = Q6_V_valign_VVR(*last, fours[step / 4], Tail::kMaxPixels * kPlaneChannels);
    const HVX_VectorPair dealt = Q6_W_vdeal_VVR(fours[1], fours[0], -16);
    runs_[i][0] = Q6_V_lo_W(dealt);
    runs_[i][1] = Q6_V_hi_W(dealt);
  }
}

Sums TailPixels::multiply(const void* weights, uint32_t depth, uint32_t pixels) const {
  const auto loop =
      reinterpret_cast<uintptr_t>(weights) % kVectorBytes == 0 ? kLoops<true>[pixels - 1] : kLoops<false>[pixels - 1];
  const Vector sums = loop(runs_, static_cast<const uint8_t*>(weights), depth / Tail::kSteps);
  const HVX_VectorPair pairs = Q6_W_vdeal_VVR(Q6_V_vzero(), sums, -4);
  const HVX_VectorPair even = Q6_W_vdeal_VVR(Q6_V_vzero(), Q6_V_lo_W(pairs), -4);
  const HVX_VectorPair odd = Q6_W_vdeal_VVR(Q6_V_vzero(), Q6_V_hi_W(pairs), -4);
  return {{Q6_V_lo_W(even), Q6_V_lo_W(odd), Q6_V_hi_W(even), Q6_V_hi_W(odd)}};
}

}  // namespace hexane::kernels
