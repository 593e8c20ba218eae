#include "dsp/hvx/vector.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::Gemv;

constexpr uint32_t kPrefetchSteps = 8;

// The control with which vdelta copies one lane to all. It spares a scalar read of VTCM.
Vector broadcast_control(uint32_t lane) {
  const Vector distance = Q6_V_vxor_VV(lane_numbers(), splat(lane));
  const Vector in_two_bytes = Q6_Vw_vmpyi_VwRh(distance, 0x04040404);
  return Q6_Vh_vshuffe_VhVh(in_two_bytes, in_two_bytes);
}

// One pixel's outputs for a block, with a plane in each lane.
Vector multiply(const Gemv& command, const Vector* input, const Vector* filter, uint32_t pixel) {
  const Vector* scales = filter + kPlaneChannels;
  const Vector* weights = scales + kPlaneChannels;
  const Vector control = broadcast_control(pixel);

  Sums sums{{filter[0], filter[1], filter[2], filter[3]}};
  for (uint32_t left = command.depth; left > 0;) {
    const uint32_t steps = min(left, kPrefetchSteps);
    left -= steps;
    if (left > 0) prefetch(weights + steps * kPlaneChannels, min(left, kPrefetchSteps) * Gemv::kStepBytes);
    for (uint32_t step = 0; step < steps; ++step, input += command.input.pitch) {
      const Vector values = Q6_V_vdelta_VV(*input, control);
#pragma unroll
      for (Vector& sum : sums.channel) sum = Q6_Vw_vrmpyacc_VwVubVb(sum, values, *weights++);
    }
  }
#pragma unroll
  for (Vector& sum : sums.channel) sum = half_steps(sum, *scales++);
  return Narrower(command.range)(sums);
}

}  // namespace

void run(const Gemv& command, const Memory& memory, Share share) {
  const auto [begin, end] = share.of(command.blocks());
  for (uint32_t block = begin; block < end; ++block) {
    const auto* filter = memory.at<Vector>(command.filters) + block * (command.filter_bytes() / kVectorBytes);
    Vector* output = memory.at<Vector>(command.output.start) + block * kLanes * command.output.pitch;
    const uint32_t planes = min(kLanes, command.planes - block * kLanes);
    prefetch(filter, sizeof(Gemv::Filter) + min(command.depth, kPrefetchSteps) * Gemv::kStepBytes);
    for (uint32_t pixel = 0; pixel < command.pixels; ++pixel) {
      const Vector result = multiply(command, memory.at<Vector>(command.input.start), filter, pixel);
      const Mask lane = only_lane(pixel);
      for (uint32_t plane = 0; plane < planes; ++plane) {
        Q6_vmem_QRIV(lane, output + plane * command.output.pitch,
                     Q6_V_vror_VR(result, (plane - pixel) * kPlaneChannels));
      }
    }
  }
}

}  // namespace hexane::kernels
