#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

namespace hexane::kernels {
namespace {

using wire::Gemv;
using wire::WideGemv;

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
#pragma nounroll  // unrolled, it takes as many packets for each step, and stalls more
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

// The same. Products of byte planes that have the same place share their sums.
template <uint32_t kInputPlanes, uint32_t kWeightPlanes>
Quad multiply(const WideGemv& command, const Vector* __restrict input, const Vector* __restrict filter,
              uint32_t pixel) {
  constexpr uint32_t kPlaces = kInputPlanes + kWeightPlanes - 1;
  constexpr uint32_t kStepVectors = kWeightPlanes * kPlaneChannels;
  constexpr uint32_t kFilterVectors = sizeof(WideGemv::Filter) / kVectorBytes;
  const Vector* weights = filter + kFilterVectors;
  const Vector control = broadcast_control(pixel);
  const uint32_t pitch = command.input.pitch / kVectorBytes;
  const uint32_t high = command.input.high / kVectorBytes;

  Sums sums[kPlaces] = {};
  for (uint32_t left = command.depth; left > 0;) {
    const uint32_t steps = min(left, kPrefetchSteps);
    left -= steps;
    if (left > 0) prefetch(weights + steps * kStepVectors, min(left, kPrefetchSteps) * kStepVectors * kVectorBytes);
    for (uint32_t step = 0; step < steps; ++step, input += pitch, weights += kStepVectors) {
#pragma unroll
      for (uint32_t i = 0; i < kInputPlanes; ++i) {
        const Vector values = Q6_V_vdelta_VV(input[i * high], control);
#pragma unroll
        for (uint32_t j = 0; j < kStepVectors; ++j) {
          Vector& sum = sums[i + j / kPlaneChannels].channel[j % kPlaneChannels];
          sum = Q6_Vw_vrmpyacc_VwVubVb(sum, values, weights[j]);
        }
      }
    }
  }
  Quad totals;
  each_channel([&](int c) {
    const Vector drop =
        smaller(larger(filter[kPlaneChannels + c], word(WideGemv::kLeastDrop)), word(WideGemv::kMostDrop));
    Vector total = filter[c];
#pragma unroll
    for (uint32_t place = 0; place < kPlaces; ++place)
      total += Q6_Vw_vasl_VwVw(sums[place].channel[c], word(8 * place) - drop);  // it goes right for a negative one
    totals.channel[c] = times(total, filter[2 * kPlaneChannels + c]);
  });
  return totals;
}

// Stores each lane of a block's result in its own plane.
[[gnu::always_inline]] inline void scatter(Vector result, uint32_t pixel, uint32_t planes, Vector* __restrict output,
                                           uint32_t pitch) {
  const Mask lane = only_lane(pixel);
  for (uint32_t plane = 0; plane < planes; ++plane)
    Q6_vmem_QRIV(lane, output + plane * pitch, Q6_V_vror_VR(result, (plane - pixel) * kPlaneChannels));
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
      scatter(multiply(command, memory.at<Vector>(command.input.start), filter, pixel), pixel, planes, output,
              command.output.pitch);
    }
  }
}

void run(const WideGemv& command, const Memory& memory, Share share) {
  const bool has_wide_weights = command.weight_byte_planes == 2;
  const auto block_of = command.input.high != 0 ? has_wide_weights ? multiply<2, 2> : multiply<2, 1>
                        : has_wide_weights      ? multiply<1, 2>
                                                : multiply<1, 1>;
  const uint32_t pitch = command.output.pitch / kVectorBytes;
  const auto [begin, end] = share.of(command.blocks());
  for (uint32_t block = begin; block < end; ++block) {
    const auto* filter = memory.at<Vector>(command.filters) + block * (command.filter_bytes() / kVectorBytes);
    auto* output = reinterpret_cast<Vector*>(command.output.line(memory, block * kLanes));
    const uint32_t planes = min(kLanes, command.planes - block * kLanes);
    prefetch(filter, sizeof(WideGemv::Filter) + min(command.depth, kPrefetchSteps) * command.step_bytes());
    for (uint32_t pixel = 0; pixel < command.pixels; ++pixel) {
      const Quad totals = block_of(command, memory.at<Vector>(command.input.start), filter, pixel);
      Vector low;
      Vector high;
      Writer(command.output, command.floor).to_bytes(totals, low, high);
      if (command.output.high != 0) scatter(high, pixel, planes, output + command.output.high / kVectorBytes, pitch);
      scatter(low, pixel, planes, output, pitch);
    }
  }
}

}  // namespace hexane::kernels
