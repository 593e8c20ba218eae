// The lanes of an output vector fall into runs that read the input at a constant stride. For a window that keeps the
// image's size, one run covers the whole vector, row ends and all. Each run costs one shifted load and one masked
// store for each plane, and every load is aligned.
#include "dsp/hvx/vector.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::Im2col;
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

[[gnu::always_inline]] inline Position position_of(const Im2col& command, uint32_t vector) {
  const uint32_t pixel = (command.first_vector + vector) * kLanes;
  const uint32_t row = pixel / command.x.output;
  return {row / command.y.output, row % command.y.output, pixel % command.x.output};
}

// Keeps L2 ahead of the windows, where the input is in DDR.
class RowFetcher {
 public:
  RowFetcher(const Im2col& command, const Memory& memory, Range planes, Position at)
      : command_(command), input_(memory.at<Vector>(command.input.start)), planes_(planes) {
    if (command.input.start.buffer == wire::kVtcm) return;
    fetched_ = pixel_of(at, 0) / kLanes;
    fetch_for(at);
  }

  [[gnu::always_inline]] void keep_ahead_of(Position at) {
    if (fetched_ != UINT32_MAX) fetch_for(at);
  }

 private:
  // The first of a row, so many below the top of a window.
  uint32_t pixel_of(Position at, uint32_t rows) const {
    const uint32_t below_pad = at.y * command_.y.stride + rows;
    const uint32_t row = below_pad > command_.y.pad ? min(below_pad - command_.y.pad, command_.y.input) : 0;
    return min(at.image * command_.y.input + row, command_.batch * command_.y.input) * command_.x.input;
  }

  [[gnu::noinline]] void fetch_for(Position at) {
    constexpr uint32_t kAhead = 8;  // vectors
    constexpr uint32_t kMostInBox = 255;
    const uint32_t rows = (command_.y.kernel - 1) * command_.y.dilation + 1 + command_.y.stride;
    const uint32_t all = wire::ceil_div(command_.batch * command_.y.input * command_.x.input, kLanes);
    const uint32_t needed = min(wire::ceil_div(pixel_of(at, rows), kLanes) + kAhead, all);
    if (needed <= fetched_) return;
    const uint32_t count = min(min(needed + kAhead, all) - fetched_, kMostInBox);
    // One box serves many planes, if their pitch fits its 16 bits.
    const uint32_t stride = command_.input.pitch * kVectorBytes;
    const uint32_t most = stride <= UINT16_MAX ? kMostInBox : 1;
    for (uint32_t plane = planes_.begin; plane < planes_.end; plane += most) {
      fetch(input_ + plane * command_.input.pitch + fetched_,
            uint64_t{stride & UINT16_MAX} << 32 | count * kVectorBytes << 16 | min(planes_.end - plane, most));
    }
    fetched_ += count;
  }

  const Im2col& command_;
  const Vector* const input_;
  const Range planes_;
  uint32_t fetched_ = UINT32_MAX;  // vectors of each plane
};

inline Mask lanes_before(uint32_t lane) { return Q6_Q_vsetq_R(lane * kPlaneChannels); }

// A stride that `load` lacks is served with Stride 1, and a run for each lane.
template <uint32_t Stride>
[[gnu::always_inline]] inline void locate(const Im2col& command, Position& at, Windows& windows) {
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

// `load<2>`, padded and stored, for each of several planes, in four packets where clang would take seven.
[[gnu::always_inline]] inline void halve_planes(const Vector* (&sources)[3], uint32_t input_pitch, uint32_t shift,
                                                Vector xs, Vector widths, Vector fill, uint32_t first_lane,
                                                Vector* output, uint32_t output_pitch, uint32_t planes) {
  register uint32_t bytes asm("r0") = shift;
  register int32_t word asm("r1") = -4;
  asm volatile(R"(
    { m0 = %[input_pitch] }
    { v0 = vmem(%[a]++m0); loop0(1f, %[repeats]); q0 = vcmp.gt(%[widths].uw, %[xs].uw); q1 = vsetq(%[kept]) }
    { v1.cur = vmem(%[b]++m0); v2 = valign(v1, v0, r0); m1 = %[output_pitch] }
    { v6.cur = vmem(%[c]++m0); v3 = valign(v6, v1, r0) }
  1:
    { v0 = vmem(%[a]++m0) }
    { v1 = vmem(%[b]++m0); v5:4 = vdeal(v3, v2, r1) }
    { v6 = vmem(%[c]++m0); v2 = valign(v1, v0, r0); v7 = vmux(q0, v4, %[fill]) }
    { v3 = valign(v6, v1, r0); if (!q1) vmem(%[output]++m1) = v7 }:endloop0
    { v5:4 = vdeal(v3, v2, r1) }
    { v7 = vmux(q0, v4, %[fill]) }
    { if (!q1) vmem(%[output]+#0) = v7 }
  )"
               : [a] "+&r"(sources[0]), [b] "+&r"(sources[1]), [c] "+&r"(sources[2]), [output] "+&r"(output)
               : [input_pitch] "r"(input_pitch * kVectorBytes), [output_pitch] "r"(output_pitch * kVectorBytes),
                 [repeats] "r"(planes - 1), [xs] "v"(xs), [widths] "v"(widths), [kept] "r"(first_lane * kPlaneChannels),
                 [fill] "v"(fill), "r"(bytes), "r"(word)
               : "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "q0", "q1", "m0", "m1", "lc0", "sa0", "memory");
}

template <uint32_t Stride, bool kOnePlane>
void gather(const Im2col& given, const Memory& memory, Range vectors, Range planes) {
  const Im2col command = given;  // or every store would have it read again
  const uint32_t input_pitch = command.input.pitch;
  const uint32_t tap_pitch = command.output.pitch;
  const uint32_t output_pitch = command.y.kernel * command.x.kernel * tap_pitch;
  const uint32_t last_vector = (command.batch * command.y.input * command.x.input - 1) / kLanes;
  const Vector* input = memory.at<Vector>(command.input.start) + planes.begin * input_pitch;
  Vector* const output = memory.at<Vector>(command.output.start) + planes.begin * output_pitch;
  const Vector fill = Q6_Vb_vsplat_R(command.fill);

  // Each run writes from its first lane to the vector's end, and the next run overwrites the excess.
  const auto copy_run = [&](uint32_t first_lane, uint32_t source, Vector xs, Vector widths,
                            Vector* __restrict destination) {
    const Vector* sources[Stride + 1];
#pragma unroll
    for (uint32_t i = 0; i <= Stride; ++i) {
      // Only padding reads from outside the plane, so any vector of the plane will do in its place.
      sources[i] = input + min((source + i * kLanes) / kLanes, last_vector);
    }
    if constexpr (Stride == 2 && !kOnePlane) {
      return halve_planes(sources, input_pitch, source * kPlaneChannels, xs, widths, fill, first_lane, destination,
                          output_pitch, planes.end - planes.begin);
    }
    const Mask earlier = lanes_before(first_lane);
    const Mask inside = within(xs, widths);
    for (uint32_t left = kOnePlane ? 1 : planes.end - planes.begin; left > 0; --left, destination += output_pitch) {
      Q6_vmem_QnRIV(earlier, destination, Q6_V_vmux_QVV(inside, load<Stride>(sources, source * kPlaneChannels), fill));
#pragma unroll
      for (const Vector*& next : sources) next += input_pitch;
    }
  };

  Position at = position_of(command, vectors.begin);
  RowFetcher fetcher(given, memory, planes, at);
  Windows windows;
  for (uint32_t vector = vectors.begin; vector < vectors.end; ++vector) {
    locate<Stride>(command, at, windows);
    fetcher.keep_ahead_of(at);
    Vector* destination = output + vector;
    for (uint32_t ky = 0; ky < command.y.kernel; ++ky) {
      const uint32_t dy = ky * command.y.dilation;
      // A row that is outside has no width.
      const Vector widths = Q6_V_vand_QV(within(windows.y + splat(dy), splat(command.y.input)), splat(command.x.input));
      for (uint32_t kx = 0; kx < command.x.kernel; ++kx, destination += tap_pitch) {
        const uint32_t dx = kx * command.x.dilation;
        const Vector xs = windows.x + splat(dx);
        for (uint32_t i = 0; i < windows.run_count; ++i) {
          copy_run(windows.runs[i].first_lane, windows.runs[i].source + dy * command.x.input + dx, xs, widths,
                   destination);
        }
      }
    }
  }
}

// One tap of `Count` neighbouring vectors, for every plane, in one packet more than that. Clang would take five times
// as many. The last vector of a plane is stored as the next plane is begun, but for the first.
template <uint32_t Count>
[[gnu::always_inline]] inline void shift_planes(const Vector* (&sources)[5], uint32_t input_pitch, uint32_t shift,
                                                const Vector (&xs)[4], const Vector (&widths)[4], Vector fill,
                                                Vector* output, uint32_t output_pitch, uint32_t planes) {
  output += Count - 1;
  register uint32_t bytes asm("r0") = shift;  // valign takes only r0 to r7
  asm volatile(R"(
    .macro store from, mask, t
      v7 = vmux(\mask, \from, %[fill])
      .if \t == %[count] - 1
        vmem(%[output]++m1) = v7.new
      .else
        vmem(%[output]+#(\t + 1 - %[count])) = v7.new
      .endif
    .endm
    .macro shift loops, t, source, low, high, result, before, mask
      .if \t < %[count]
      { \high\().cur = vmem(\source++m0); \result = valign(\high, \low, %[shift])
        .if \t > 0
          store \before, \mask, (\t - 1)
        .endif
        .if \loops && \t == %[count] - 1
      }:endloop0
        .else
      }
        .endif
      .endif
    .endm
    .macro shift_all loops
      shift \loops, 0, %[b], v0, v1, v5, v5, q0
      shift \loops, 1, %[c], v1, v2, v6, v5, q0
      shift \loops, 2, %[d], v2, v3, v5, v6, q1
      shift \loops, 3, %[e], v3, v4, v6, v5, q2
    .endm
    .macro store_last
      .if %[count] == 1
        store v5, q0, 0
      .elseif %[count] == 2
        store v6, q1, 1
      .elseif %[count] == 3
        store v5, q2, 2
      .else
        store v6, q3, 3
      .endif
    .endm

    { m0 = %[input_pitch]; p0 = cmp.eq(%[repeats], #0); q0 = vcmp.gt(%[width0].uw, %[x0].uw); q1 = vcmp.gt(%[width1].uw, %[x1].uw) }
    { m1 = %[output_pitch]; q2 = vcmp.gt(%[width2].uw, %[x2].uw); q3 = vcmp.gt(%[width3].uw, %[x3].uw) }
    { loop0(1f, %[repeats]); v0 = vmem(%[a]++m0) }
    shift_all 0
    { if (p0) jump:nt 2f }
  1:
    { v0 = vmem(%[a]++m0)
      store_last
    }
    shift_all 1
  2:
    { store_last
    }
    .purgem store
    .purgem shift
    .purgem shift_all
    .purgem store_last
  )"
               : [a] "+&r"(sources[0]), [b] "+&r"(sources[1]), [c] "+&r"(sources[2]), [d] "+&r"(sources[3]),
                 [e] "+&r"(sources[4]), [output] "+&r"(output)
               : [input_pitch] "r"(input_pitch * kVectorBytes), [output_pitch] "r"(output_pitch * kVectorBytes),
                 [shift] "r"(bytes), [repeats] "r"(planes - 1), [x0] "v"(xs[0]), [width0] "v"(widths[0]),
                 [x1] "v"(xs[1]), [width1] "v"(widths[1]), [x2] "v"(xs[2]), [width2] "v"(widths[2]), [x3] "v"(xs[3]),
                 [width3] "v"(widths[3]), [fill] "v"(fill), [count] "n"(Count)
               : "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "q0", "q1", "q2", "q3", "p0", "m0", "m1", "lc0", "sa0",
                 "memory");
}

// For a window that keeps the image's size, so that each tap is the whole plane, shifted.
template <uint32_t Count>
void gather_shifted(const Im2col& given, const Memory& memory, uint32_t vector, Range planes, Position& at) {
  const Im2col command = given;
  const uint32_t output_pitch = command.y.kernel * command.x.kernel * command.output.pitch;
  const uint32_t last_vector = (command.batch * command.y.input * command.x.input - 1) / kLanes;
  const Vector* input = memory.at<Vector>(command.input.start) + planes.begin * command.input.pitch;
  Vector* output = memory.at<Vector>(command.output.start) + planes.begin * output_pitch + vector;
  Vector ys[Count];
  Vector xs[Count];
#pragma unroll
  for (uint32_t t = 0; t < Count; ++t) {
    Windows windows;
    locate<1>(command, at, windows);
    ys[t] = windows.y;
    xs[t] = windows.x;
  }
  const Vector height = splat(command.y.input);
  const Vector width = splat(command.x.input);
  const Vector fill = Q6_Vb_vsplat_R(command.fill);
  const uint32_t first = (command.first_vector + vector) * kLanes - command.y.pad * command.x.input - command.x.pad;
  for (uint32_t dy = 0, ky = 0; ky < command.y.kernel; ++ky, dy += command.y.dilation) {
    Vector widths[4];
#pragma unroll
    for (uint32_t t = 0; t < 4; ++t) widths[t] = Q6_V_vand_QV(within(ys[min(t, Count - 1)] + splat(dy), height), width);
    for (uint32_t dx = 0, kx = 0; kx < command.x.kernel;
         ++kx, dx += command.x.dilation, output += command.output.pitch) {
      const uint32_t source = first + dy * command.x.input + dx;
      const Vector* sources[5];
      Vector columns[4];
#pragma unroll
      for (uint32_t t = 0; t <= 4; ++t)
        sources[t] = input + min((source + min(t, Count) * kLanes) / kLanes, last_vector);
#pragma unroll
      for (uint32_t t = 0; t < 4; ++t) columns[t] = xs[min(t, Count - 1)] + splat(dx);
      shift_planes<Count>(sources, command.input.pitch, source * kPlaneChannels, columns, widths, fill, output,
                          output_pitch, planes.end - planes.begin);
    }
  }
}

bool keeps_size(const wire::Axis& axis) { return axis.stride == 1 && axis.input == axis.output; }

template <uint32_t Stride>
void gather_by(const Im2col& command, const Memory& memory, Range vectors, Range planes) {
  (planes.end - planes.begin == 1 ? gather<Stride, true> : gather<Stride, false>)(command, memory, vectors, planes);
}

}  // namespace

void run(const Im2col& command, const Memory& memory, Share share) {
  // Finding the runs is paid for each vector, so split by planes only where vectors are too few to balance.
  const bool by_vector = command.vectors >= 4 * share.count || command.vectors >= command.planes;
  const Range vectors = by_vector ? share.of(command.vectors) : Range{0, command.vectors};
  const Range planes = by_vector ? Range{0, command.planes} : share.of(command.planes);
  if (planes.begin == planes.end) return;
  if (keeps_size(command.y) && keeps_size(command.x)) {
    Position at = position_of(command, vectors.begin);
    RowFetcher fetcher(command, memory, planes, at);
    for (uint32_t vector = vectors.begin; vector < vectors.end; vector += 4, fetcher.keep_ahead_of(at)) {
      const uint32_t left = vectors.end - vector;
      (left >= 4   ? gather_shifted<4>
       : left == 3 ? gather_shifted<3>
       : left == 2 ? gather_shifted<2>
                   : gather_shifted<1>)(command, memory, vector, planes, at);
    }
    return;
  }
  (command.x.stride == 2   ? gather_by<2>
   : command.x.stride == 4 ? gather_by<4>
                           : gather_by<1>)(command, memory, vectors, planes);
}

}  // namespace hexane::kernels
