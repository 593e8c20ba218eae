// Depthwise for small images, whose planes are so short that starting one must cost little. Each lane gets a row of a
// window, which one vrmpy multiplies. The rows above and below are then in the same or the neighbouring vector. A plane
// is one straight run of code, and all that depends on a pixel's place is worked out once, for all planes.
#include "dsp/hvx/small_depthwise.h"

#include "dsp/lanes/maths.h"

namespace hexane::kernels {
namespace {

using wire::Depthwise;

// A pixel's flags: whether it has neighbours on either side.
enum Side : uint32_t { kLeft = 0x01010101, kRight = 0x02020202 };

void find_sides(const Depthwise& command, Vector* sides) {
  const Vector width = splat(command.width);
  const Vector dilation = splat(command.dilation);
  const uint32_t inverse = (1 << 14) / command.width + 1;  // exact for so few pixels
  Vector pixels = lane_numbers();
#pragma nounroll
  for (uint32_t i = 0; i < command.vectors(); ++i, pixels += splat(kLanes)) {
    const Vector rows = Q6_Vw_vmpyi_VwRh(pixels, inverse * 0x10001) >> 14;
    const Vector xs = pixels - Q6_Vw_vmpyi_VwRub(rows, command.width * 0x01010101);
    sides[i] = Q6_V_vand_QR(within(xs - dilation, width), kLeft) | Q6_V_vand_QR(within(xs + dilation, width), kRight);
  }
}

template <uint32_t kVectors>
void convolve(const Depthwise command, const Depthwise::Filter* __restrict filter, const Vector* __restrict sides,
              const Vector* __restrict input, Vector* __restrict output, uint32_t planes) {
  const Vector fill = Q6_Vb_vsplat_R(command.fill);
  const Mask in_last = Q6_Q_vsetq2_R(command.height * command.width * kPlaneChannels);
  const uint32_t tap = command.dilation * kPlaneChannels;
  const uint32_t row = tap * command.width;
  const Narrower narrow(command.range);

#pragma nounroll
  for (; planes > 0; --planes, ++filter, input += command.input.pitch, output += command.output.pitch) {
    asm("" : "+r"(sides));  // or all the masks would be made before the loop, and spilled
    Vector pixels[kVectors + 2];
    pixels[0] = pixels[kVectors + 1] = fill;
#pragma unroll
    for (uint32_t i = 0; i < kVectors; ++i) pixels[i + 1] = input[i];
    pixels[kVectors] = Q6_V_vmux_QVV(in_last, pixels[kVectors], fill);

    Sums rows[kVectors + 2];
    rows[0] = rows[kVectors + 1] = Sums::all(fill);
    const auto make_rows = [&](uint32_t i) __attribute__((always_inline)) {
      const Vector left =
          Q6_V_vmux_QVV(Q6_Q_vand_VR(sides[i - 1], kLeft), Q6_V_vlalign_VVR(pixels[i], pixels[i - 1], tap), fill);
      const Vector right =
          Q6_V_vmux_QVV(Q6_Q_vand_VR(sides[i - 1], kRight), Q6_V_valign_VVR(pixels[i + 1], pixels[i], tap), fill);
      const Vector even = Q6_Vb_vshuffe_VbVb(pixels[i], left);
      const Vector odd = Q6_Vb_vshuffo_VbVb(pixels[i], left);
      rows[i] = {{Q6_Vh_vshuffe_VhVh(right, even), Q6_Vh_vshuffe_VhVh(right, odd), Q6_Vh_vshuffo_VhVh(right, even),
                  Q6_Vh_vshuffo_VhVh(right, odd)}};
    };

    int32_t weights[Depthwise::kSize][kPlaneChannels];
    __builtin_memcpy(weights, __builtin_assume_aligned(filter->weights, 8), sizeof(weights));
    make_rows(1);
#pragma unroll
    for (uint32_t i = 1; i <= kVectors; ++i) {
      if (i < kVectors) make_rows(i + 1);
      Sums sums;
      each_channel([&](int c) __attribute__((always_inline)) {
        const Vector level = rows[i].channel[c];
        Vector sum = Q6_Vw_vrmpyacc_VwVubRb(splat(filter->bias[c]), level, weights[1][c]);
        sum = Q6_Vw_vrmpyacc_VwVubRb(sum, Q6_V_vlalign_VVR(level, rows[i - 1].channel[c], row), weights[0][c]);
        sum = Q6_Vw_vrmpyacc_VwVubRb(sum, Q6_V_valign_VVR(rows[i + 1].channel[c], level, row), weights[2][c]);
        const uint32_t scale = filter->scale[c].word;
        sums.channel[c] = Q6_Vw_vasr_VwR(Q6_Vw_vmpyo_VwVh_s1_sat(sum, splat(scale)), scale);
      });
      output[i - 1] = i < kVectors ? narrow(sums) : Q6_V_vand_QV(in_last, narrow(sums));
    }
  }
}

constexpr decltype(&convolve<1>) kConvolvers[Depthwise::kMaxSmallVectors] = {
    convolve<1>, convolve<2>, convolve<3>, convolve<4>, convolve<5>, convolve<6>, convolve<7>, convolve<8>};

}  // namespace

void convolve_small(const Depthwise& command, const Memory& memory, Share share) {
  constexpr uint32_t kFetchedPlanes = 24;
  Vector sides[Depthwise::kMaxSmallVectors];
  find_sides(command, sides);
  const auto* filters = memory.at<Depthwise::Filter>(command.filters);
  const Vector* input = memory.at<Vector>(command.input.start);
  const auto [begin, end] = share.of(command.planes);
  const auto fetch_from = [&](uint32_t plane) {
    if (plane < end)
      prefetch(command.input.start, input + plane * command.input.pitch,
               (min(kFetchedPlanes, end - plane) - 1) * command.input.pitch + command.vectors());
  };
  prefetch(filters + begin, (end - begin) * sizeof(*filters));
  fetch_from(begin);
  const uint32_t run = command.input.start.buffer == wire::kVtcm ? command.planes : kFetchedPlanes;
  for (uint32_t plane = begin; plane < end; plane += run) {
    fetch_from(plane + run);
    kConvolvers[command.vectors() - 1](command, filters + plane, sides, input + plane * command.input.pitch,
                                       memory.at<Vector>(command.output.start) + plane * command.output.pitch,
                                       min(run, end - plane));
  }
}

}  // namespace hexane::kernels
