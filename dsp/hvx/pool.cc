#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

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

// Leaves the sum of all lanes of channel c in every lane whose number is c, modulo 4.
[[gnu::always_inline]] inline Vector totals_of(const Sums& sums) {
  const auto folded = [](Vector first, Vector second, int bytes) {
    const HVX_VectorPair pair = Q6_W_vshuff_VVR(second, first, bytes);
    return Q6_V_lo_W(pair) + Q6_V_hi_W(pair);
  };
  Vector total = folded(folded(sums.channel[0], sums.channel[1], 4), folded(sums.channel[2], sums.channel[3], 4), 8);
#pragma unroll
  for (uint32_t bytes = 16; bytes < kVectorBytes; bytes *= 2) total += Q6_V_vror_VR(total, bytes);
  return total;
}

template <bool kIsWide>
void average(const wire::GlobalMean& given, const Memory& memory, wire::Range planes, uint32_t image) {
  const wire::GlobalMean command = given;  // or every store would have it read again
  const uint32_t first = image * command.pixels;
  const uint32_t last = (first + command.pixels - 1) / kLanes - first / kLanes;
  const auto own_lanes = [&](uint32_t vector) {
    return within(lane_numbers() + splat(vector * kLanes - first % kLanes), splat(command.pixels));
  };
  const Mask in_first = own_lanes(0);
  const Mask in_last = own_lanes(last > 0 ? last : UINT32_MAX);
  const Mask lane = only_lane(image % kLanes);
  const Scaler scale(command.factor);
  const Vector offset = splat(command.output.zero_point);
  const Vector floor = Q6_Vh_vsplat_R(command.floor);
  const Vector ceiling = Q6_Vh_vsplat_R(command.output.largest());

  for (uint32_t plane = planes.begin; plane < planes.end; ++plane) {
    const auto* low = reinterpret_cast<const Vector*>(command.input.line(memory, plane)) + first / kLanes;
    const Vector* high = low + command.input.high / kVectorBytes;
    if (plane + 1 < planes.end)
      prefetch_below(command.input, reinterpret_cast<const uint8_t*>(low), (last + 1) * kVectorBytes);
    Sums lows = Sums::all(Q6_V_vzero());
    Sums highs = lows;
    const auto add = [&](uint32_t i, auto keep) __attribute__((always_inline)) {
      lows.add(keep(low[i]));
      if constexpr (kIsWide) highs.add(keep(high[i]));
    };
    add(0, [&](Vector values) { return Q6_V_vand_QV(in_first, values); });
    add(last, [&](Vector values) { return Q6_V_vand_QV(in_last, values); });
#pragma nounroll
    for (uint32_t i = 1; i < last; ++i) add(i, [](Vector values) { return values; });

    Vector total = splat(command.bias) + Q6_Vw_vasr_VwR(totals_of(lows), command.drop);
    if constexpr (kIsWide) total += Q6_Vw_vasl_VwR(totals_of(highs), 8 - command.drop);
    total = scale(total) + offset;
    const Vector halves = Q6_Vuh_vmin_VuhVuh(Q6_Vuh_vmax_VuhVuh(Q6_Vuh_vpack_VwVw_sat(total, total), floor), ceiling);
    auto* output = reinterpret_cast<Vector*>(command.output.line(memory, plane)) + image / kLanes;
    // With 8 bits, the low bytes land on the high ones.
    Q6_vmem_QRIV(lane, output + command.output.high / kVectorBytes, Q6_Vb_vpacko_VhVh(halves, halves));
    Q6_vmem_QRIV(lane, output, Q6_Vb_vpacke_VhVh(halves, halves));
  }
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

void run(const wire::GlobalMean& command, const Memory& memory, Share share) {
  for (uint32_t image = 0; image < command.batch; ++image)
    (command.input.high != 0 ? average<true> : average<false>)(command, memory, share.of(command.planes), image);
}

}  // namespace hexane::kernels
