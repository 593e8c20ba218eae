#include "dsp/hvx/vector.h"
#include "dsp/kernels.h"

namespace hexane::kernels {

// Two 9-bit differences times 16-bit weights stay below 2^25.
void run(const wire::Add& command, const Memory& memory, Share share) {
  const auto& [first, second] = command.terms;
  const Vector* __restrict a = memory.at<Vector>(first.start);
  const Vector* __restrict b = memory.at<Vector>(second.start);
  Vector* __restrict output = memory.at<Vector>(command.output);
  const Vector a_zero = Q6_Vb_vsplat_R(first.zero_point);
  const Vector b_zero = Q6_Vb_vsplat_R(second.zero_point);
  const uint32_t a_weight = static_cast<uint16_t>(first.weight) * 0x10001U;
  const uint32_t b_weight = static_cast<uint16_t>(second.weight) * 0x10001U;
  const Narrower narrow(command.range);

  const auto half_steps = [&, shift = command.shift](Vector a_values, Vector b_values) {
    const HVX_VectorPair sums = Q6_Ww_vmpyacc_WwVhRh(Q6_Ww_vmpy_VhRh(a_values, a_weight), b_values, b_weight);
    return Q6_Vh_vasr_VwVwR_sat(Q6_V_hi_W(sums), Q6_V_lo_W(sums), shift);
  };

  const auto fetch_both = [&](uint32_t from, uint32_t to) {
    prefetch(first.start, a + from, to - from);
    prefetch(second.start, b + from, to - from);
  };
  constexpr uint32_t kChunk = 64;
  const auto [begin, end] = share.of(command.vectors);
  const uint32_t chunk = first.start.buffer == wire::kVtcm && second.start.buffer == wire::kVtcm ? end : kChunk;
  fetch_both(begin, min(begin + chunk, end));
  for (uint32_t i = begin; i < end;) {
    const uint32_t stop = min(i + chunk, end);
    fetch_both(stop, min(stop + chunk, end));
    for (; i < stop; ++i) {
      const HVX_VectorPair a_values = Q6_Wh_vsub_VubVub(a[i], a_zero);
      const HVX_VectorPair b_values = Q6_Wh_vsub_VubVub(b[i], b_zero);
      output[i] = narrow(half_steps(Q6_V_lo_W(a_values), Q6_V_lo_W(b_values)),
                         half_steps(Q6_V_hi_W(a_values), Q6_V_hi_W(b_values)));
    }
  }
}

}  // namespace hexane::kernels
