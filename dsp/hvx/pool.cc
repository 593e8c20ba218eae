#include "dsp/hvx/vector.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

Vector larger_bytes(Vector a, Vector b) { return Q6_Vub_vmax_VubVub(a, b); }
Vector plus(Vector a, Vector b) { return Q6_Vw_vadd_VwVw(a, b); }

Vector mean(Sums sums, int32_t bias, Vector scales, wire::Output range) {
#pragma unroll
  for (Vector& sum : sums.channel) sum = half_steps(plus(sum, splat(bias)), scales);
  return Narrower(range)(sums);
}

Vector pool(const wire::Pool& command, const Memory& memory, const Vector* taps, uint32_t vector) {
  if (command.reduction == wire::kMax) {
    Vector result = Q6_V_vzero();
    for (uint32_t tap = 0; tap < command.taps; ++tap) result = larger_bytes(result, taps[tap * command.input.pitch]);
    return result;
  }
  Sums sums = Sums::all(Q6_V_vzero());
  for (uint32_t tap = 0; tap < command.taps; ++tap) sums.add(taps[tap * command.input.pitch]);
  return mean(sums, command.bias, memory.at<Vector>(command.scales)[vector], command.range);
}

Vector pool(const wire::GlobalPool& command, const Vector* plane, uint32_t image) {
  const uint32_t first = image * command.pixels;
  const auto for_each_vector = [&](auto take) {
    for (uint32_t i = first / kLanes; i * kLanes < first + command.pixels; ++i) {
      const Mask mine = within(plus(lane_numbers(), splat(i * kLanes - first)), splat(command.pixels));
      take(Q6_V_vand_QV(mine, plane[i]));
    }
  };
  if (command.reduction == wire::kMax) {
    Vector result = Q6_V_vzero();
    for_each_vector([&](Vector values) { result = larger_bytes(result, values); });
    return across_lanes(result, larger_bytes);
  }
  Sums sums = Sums::all(Q6_V_vzero());
  for_each_vector([&](Vector values) { sums.add(values); });
#pragma unroll
  for (Vector& sum : sums.channel) sum = across_lanes(sum, plus);
  return mean(sums, command.bias, splat(command.scale.word), command.range);
}

}  // namespace

void run(const wire::Pool& command, const Memory& memory, Share share) {
  const auto [begin, end] = share.of(command.vectors);
  for (uint32_t plane = 0; plane < command.planes; ++plane) {
    const Vector* input = memory.at<Vector>(command.input.start) + plane * command.taps * command.input.pitch;
    Vector* __restrict output = memory.at<Vector>(command.output.start) + plane * command.output.pitch;
    for (uint32_t vector = begin; vector < end; ++vector)
      output[vector] = pool(command, memory, input + vector, vector);
  }
}

void run(const wire::GlobalPool& command, const Memory& memory, Share share) {
  const auto [begin, end] = share.of(command.planes);
  for (uint32_t plane = begin; plane < end; ++plane) {
    const Vector* input = memory.at<Vector>(command.input.start) + plane * command.input.pitch;
    Vector* output = memory.at<Vector>(command.output.start) + plane * command.output.pitch;
    for (uint32_t image = 0; image < command.batch; ++image) {
      Q6_vmem_QRIV(only_lane(image % kLanes), output + image / kLanes, pool(command, input, image));
    }
  }
}

}  // namespace hexane::kernels
