// The lanes of an output vector fall into runs that read the input at a constant stride. For a window that keeps the
// image's size, one run covers the whole vector, row ends and all. Each run costs one shifted load and one masked
// store for each plane, and every load is aligned.
#include "dsp/hvx/vector.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::Patches;
using wire::Range;

// Where an output vector's windows lie in the input, at their first tap.
struct Windows {
  struct Run {
    uint32_t first_lane;
    uint32_t source;  // the input pixel that lane 0 would read; it wraps where that is before the image
  };
  Vector y;
  Vector x;
  Run runs[kLanes];
  uint32_t run_count = 0;
};

// The next output pixel.
struct Position {
  uint32_t image;
  uint32_t y;
  uint32_t x;
};

inline Mask lanes_before(uint32_t lane) { return Q6_Q_vsetq_R(lane * kPlaneChannels); }

// Strides that `load` does not have are served with Stride 1, a lane to a run.
template <uint32_t Stride>
void locate(const Patches& command, Position& at, Windows& windows) {
  const Vector lane_offsets = Q6_Vw_vmpyi_VwRb(lane_numbers(), Stride * 0x01010101);
  windows.run_count = 0;
  windows.y = windows.x = Q6_V_vzero();
  for (uint32_t lane = 0; lane < kLanes;) {
    if (at.image == command.batch) {
      windows.y = Q6_V_vmux_QVV(lanes_before(lane), windows.y, splat(INT32_MIN));
      return;
    }
    const uint32_t y = at.y * command.y.stride - command.y.pad;
    const uint32_t x = at.x * command.x.stride - command.x.pad - lane * Stride;
    windows.y = Q6_V_vmux_QVV(lanes_before(lane), windows.y, splat(y));
    windows.x = Q6_V_vmux_QVV(lanes_before(lane), windows.x, Q6_Vw_vadd_VwVw(splat(x), lane_offsets));

    const uint32_t source = (at.image * command.y.input + y) * command.x.input + x;
    if (windows.run_count == 0 || windows.runs[windows.run_count - 1].source != source) {
      windows.runs[windows.run_count++] = {lane, source};
    }

    const uint32_t length = command.x.stride == Stride ? min(kLanes - lane, command.x.output - at.x) : 1;
    lane += length;
    at.x += length;
    if (at.x == command.x.output) at = {at.image, at.y + 1, 0};
    if (at.y == command.y.output) at = {at.image + 1, 0, 0};
  }
}

// Every Stride-th pixel of the vectors at `sources`, starting `shift` bytes into the first.
template <uint32_t Stride>
[[gnu::always_inline]] inline Vector load(const Vector* const* sources, uint32_t shift) {
  if constexpr (Stride == 1) {
    return Q6_V_valign_VVR(*sources[1], *sources[0], shift);
  } else {
    constexpr uint32_t kHalf = Stride / 2;
    return Q6_V_lo_W(Q6_W_vdeal_VVR(load<kHalf>(sources + kHalf, shift), load<kHalf>(sources, shift), -4));
  }
}

template <uint32_t Stride>
void gather(const Patches& command, const Memory& memory, Range vectors, Range planes) {
  const uint32_t input_pitch = command.input.pitch;
  const uint32_t tap_pitch = command.output.pitch;
  const uint32_t output_pitch = command.y.kernel * command.x.kernel * tap_pitch;
  const uint32_t last_vector = (command.batch * command.y.input * command.x.input - 1) / kLanes;
  const Vector* input = memory.at<Vector>(command.input.start) + planes.begin * input_pitch;
  Vector* const output = memory.at<Vector>(command.output.start) + planes.begin * output_pitch;
  const Vector fill = Q6_Vb_vsplat_R(command.fill);

  // Each run writes from its first lane to the vector's end, and the next run overwrites the excess.
  const auto copy_run = [&](uint32_t first_lane, uint32_t source, Mask inside, Vector* __restrict destination) {
    const Vector* sources[Stride + 1];
#pragma unroll
    for (uint32_t i = 0; i <= Stride; ++i) {
      // Only padding reads from outside the plane, so any vector of the plane will do in its place.
      sources[i] = input + min((source + i * kLanes) / kLanes, last_vector);
    }
    const Mask earlier = lanes_before(first_lane);
    for (uint32_t plane = planes.begin; plane < planes.end; ++plane, destination += output_pitch) {
      Q6_vmem_QnRIV(earlier, destination, Q6_V_vmux_QVV(inside, load<Stride>(sources, source * kPlaneChannels), fill));
#pragma unroll
      for (const Vector*& next : sources) next += input_pitch;
    }
  };

  const uint32_t first_pixel = (command.first_vector + vectors.begin) * kLanes;
  const uint32_t first_row = first_pixel / command.x.output;
  Position at{first_row / command.y.output, first_row % command.y.output, first_pixel % command.x.output};
  Windows windows;
  for (uint32_t vector = vectors.begin; vector < vectors.end; ++vector) {
    locate<Stride>(command, at, windows);
    Vector* destination = output + vector;
    for (uint32_t ky = 0; ky < command.y.kernel; ++ky) {
      const uint32_t dy = ky * command.y.dilation;
      const Mask rows = within(Q6_Vw_vadd_VwVw(windows.y, splat(dy)), splat(command.y.input));
      for (uint32_t kx = 0; kx < command.x.kernel; ++kx, destination += tap_pitch) {
        const uint32_t dx = kx * command.x.dilation;
        const Mask inside = Q6_Q_and_QQ(rows, within(Q6_Vw_vadd_VwVw(windows.x, splat(dx)), splat(command.x.input)));
        for (uint32_t i = 0; i < windows.run_count; ++i) {
          copy_run(windows.runs[i].first_lane, windows.runs[i].source + dy * command.x.input + dx, inside, destination);
        }
      }
    }
  }
}

}  // namespace

void run(const Patches& command, const Memory& memory, Share share) {
  // Finding the runs is paid for each vector, so split by planes only where vectors are too few to balance.
  const bool by_vector = command.vectors >= 4 * share.count || command.vectors >= command.planes;
  const Range vectors = by_vector ? share.of(command.vectors) : Range{0, command.vectors};
  const Range planes = by_vector ? Range{0, command.planes} : share.of(command.planes);
  switch (command.x.stride) {
    case 2:
      return gather<2>(command, memory, vectors, planes);
    case 4:
      return gather<4>(command, memory, vectors, planes);
    default:
      return gather<1>(command, memory, vectors, planes);
  }
}

}  // namespace hexane::kernels
