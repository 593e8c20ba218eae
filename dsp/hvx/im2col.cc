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

// Every Stride-th pixel of some vectors of a plane, starting `shift` bytes into the first.
template <uint32_t Stride>
[[gnu::always_inline]] inline Vector load(const Vector* plane, const uint32_t* vectors, uint32_t shift) {
  if constexpr (Stride == 1) {
    return Q6_V_valign_VVR(plane[vectors[1]], plane[vectors[0]], shift);
  } else {
    constexpr uint32_t kHalf = Stride / 2;
    return Q6_V_lo_W(
        Q6_W_vdeal_VVR(load<kHalf>(plane, vectors + kHalf, shift), load<kHalf>(plane, vectors, shift), -4));
  }
}

// In vectors: from one plane to the next, and from one tap's output to the next.
struct Pitches {
  uint32_t input;
  uint32_t output;
  uint32_t tap;
};

// One tap of one run, for each of several planes.
template <uint32_t Stride>
[[gnu::always_inline]] inline void copy_run(const Vector* __restrict input, const uint32_t* vectors, uint32_t shift,
                                            Mask inside, Vector fill, uint32_t first_lane, Vector* __restrict output,
                                            Pitches pitches, uint32_t planes) {
  for (; planes > 0; --planes, input += pitches.input, output += pitches.output)
    Q6_vmem_QnRIV(lanes_before(first_lane), output, Q6_V_vmux_QVV(inside, load<Stride>(input, vectors, shift), fill));
}

// The same for a stride of 2, and up to three neighbouring taps, which the same three vectors hold. A plane takes five
// packets for three taps, where clang would take nine. Its taps are stored as the next plane is read.
template <uint32_t Taps>
[[gnu::always_inline]] inline void halve_planes(const Vector* input, const uint32_t* vectors, uint32_t shift,
                                                const Vector (&xs)[Taps], Vector widths, Vector fill,
                                                uint32_t first_lane, Vector* output, Pitches pitches, uint32_t planes) {
  const Vector* sources[] = {input + vectors[0], input + vectors[1], input + vectors[2]};
  Vector* outputs[] = {output, output + pitches.tap, output + 2 * pitches.tap};
  register uint32_t bytes asm("r0") = shift;
  register int32_t word asm("r1") = -4;
  asm volatile(R"(
    .macro read reads, to, pointer, aligned, before
      .if \reads
        \to\().cur = vmem(\pointer++m0); \aligned = valign(\to, \before, r0)
      .endif
    .endm
    .macro step reads
      { v5:4 = vdeal(v3, v2, r1)
        .if \reads
          v0 = vmem(%[a]++m0)
        .endif
      }
      { v6 = vmux(q0, v4, %[fill])
        read \reads, v1, %[b], v2, v0
      }
      .if %[taps] == 3
      { v4 = valign(v7, v4, #4); v5 = vmux(q1, v5, %[fill]); if (!q3) vmem(%[x]++m1) = v6 }
      { v4 = vmux(q2, v4, %[fill]); if (!q3) vmem(%[y]++m1) = v5
      .else
      { v4 = vmux(q1, v5, %[fill]); if (!q3) vmem(%[x]++m1) = v6
      .endif
        read \reads, v0, %[c], v3, v1
      }
      { v7 = vror(v0, r0)
      .if %[taps] == 3
        if (!q3) vmem(%[z]++m1) = v4
      .elseif %[taps] == 2
        if (!q3) vmem(%[y]++m1) = v4
      .endif
      .if \reads
      }:endloop0
      .else
      }
      .endif
    .endm

    { m0 = %[input_pitch]; q0 = vcmp.gt(%[widths].uw, %[x0].uw); q1 = vcmp.gt(%[widths].uw, %[x1].uw)
      q2 = vcmp.gt(%[widths].uw, %[x2].uw) }
    { v0 = vmem(%[a]++m0); loop0(1f, %[repeats]); p0 = cmp.eq(%[repeats], #0); q3 = vsetq(%[kept]) }
    { v1.cur = vmem(%[b]++m0); v2 = valign(v1, v0, r0); m1 = %[output_pitch] }
    { v0.cur = vmem(%[c]++m0); v3 = valign(v0, v1, r0) }
    { v7 = vror(v0, r0); if (p0) jump:nt 2f }
  1:
    step 1
  2:
    step 0
    .purgem read
    .purgem step
  )"
               : [a] "+&r"(sources[0]), [b] "+&r"(sources[1]), [c] "+&r"(sources[2]), [x] "+&r"(outputs[0]),
                 [y] "+&r"(outputs[1]), [z] "+&r"(outputs[2])
               : [input_pitch] "r"(pitches.input * kVectorBytes), [output_pitch] "r"(pitches.output * kVectorBytes),
                 [repeats] "r"(planes - 1), [x0] "v"(xs[0]), [x1] "v"(xs[min(1, Taps - 1)]), [x2] "v"(xs[Taps - 1]),
                 [widths] "v"(widths), [kept] "r"(first_lane * kPlaneChannels), [fill] "v"(fill), [taps] "n"(Taps),
                 "r"(bytes), "r"(word)
               : "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "q0", "q1", "q2", "q3", "p0", "m0", "m1", "lc0", "sa0",
                 "memory");
}

// Calls `visit` for each group of a window's columns that one load serves, with their number as a template argument.
template <uint32_t Stride>
[[gnu::always_inline]] inline void for_each_columns(const wire::Axis& x, auto visit) {
  const uint32_t most = Stride == 2 && x.dilation == 1 ? 3 : 1;
  for (uint32_t kx = 0; kx < x.kernel; kx += most) {
    const uint32_t taps = min(most, x.kernel - kx);
    if (Stride == 2 && taps == 3) {
      visit.template operator()<3>(kx);
    } else if (Stride == 2 && taps == 2) {
      visit.template operator()<2>(kx);
    } else {
      visit.template operator()<1>(kx);
    }
  }
}

// Each run writes from its first lane to the vector's end, and the next run overwrites the excess.
template <uint32_t Stride, bool kOnePlane>
void gather(const Im2col& given, const Memory& memory, Range vectors, Range planes) {
  const Im2col command = given;  // or every store would have it read again
  const Pitches pitches{command.input.pitch, command.y.kernel * command.x.kernel * command.output.pitch,
                        command.output.pitch};
  const uint32_t last_vector = (command.batch * command.y.input * command.x.input - 1) / kLanes;
  const Vector* const input = memory.at<Vector>(command.input.start) + planes.begin * pitches.input;
  Vector* const output = memory.at<Vector>(command.output.start) + planes.begin * pitches.output;
  const Vector fill = Q6_Vb_vsplat_R(command.fill);
  const uint32_t count = kOnePlane ? 1 : planes.end - planes.begin;

  Position at = position_of(command, vectors.begin);
  RowFetcher fetcher(given, memory, planes, at);
  Windows windows;
  for (uint32_t vector = vectors.begin; vector < vectors.end; ++vector) {
    locate<Stride>(command, at, windows);
    fetcher.keep_ahead_of(at);
    for_each_columns<Stride>(command.x, [&]<uint32_t Taps>(uint32_t kx) __attribute__((always_inline)) {
      const uint32_t dx = kx * command.x.dilation;
      Vector xs[Taps];
#pragma unroll
      for (uint32_t tap = 0; tap < Taps; ++tap) xs[tap] = windows.x + splat(dx + tap);
      Vector* destination = output + vector + kx * pitches.tap;
      for (uint32_t ky = 0; ky < command.y.kernel; ++ky, destination += command.x.kernel * pitches.tap) {
        const uint32_t dy = ky * command.y.dilation;
        // A row that is outside has no width.
        const Vector widths =
            Q6_V_vand_QV(within(windows.y + splat(dy), splat(command.y.input)), splat(command.x.input));
        for (uint32_t i = 0; i < windows.run_count; ++i) {
          const Windows::Run run = windows.runs[i];
          const uint32_t source = run.source + dy * command.x.input + dx;
          // Only padding reads from outside the plane, so any vector of the plane will do in its place.
          uint32_t sources[Stride + 1];
#pragma unroll
          for (uint32_t j = 0; j <= Stride; ++j) sources[j] = min((source + j * kLanes) / kLanes, last_vector);
          if constexpr (Stride == 2) {
            halve_planes(input, sources, source * kPlaneChannels, xs, widths, fill, run.first_lane, destination,
                         pitches, count);
          } else {
            copy_run<Stride>(input, sources, source * kPlaneChannels, within(xs[0], widths), fill, run.first_lane,
                             destination, pitches, count);
          }
        }
      }
    });
  }
}

// Up to three neighbouring taps, all along one row of one plane, for a stride of 2. The first lane's first tap is at
// pixel `source`, and at `x` in a row of `width`. Lanes whose x is under `least` belong to the row before.
template <uint32_t Taps>
[[gnu::always_inline]] inline void halve_row(const Vector* __restrict plane, uint32_t last_vector, uint32_t source,
                                             int32_t x, uint32_t width, int32_t least, Vector fill,
                                             Vector* __restrict first, Vector* __restrict second,
                                             Vector* __restrict third, uint32_t count) {
  const uint32_t shift = source * kPlaneChannels;
  uint32_t vector = static_cast<int32_t>(source) >> 5;
  Vector xs = splat(x) + lane_numbers() + lane_numbers();
  Vector a = plane[min(vector, last_vector)];
  __builtin_assume(count > 0);
  for (uint32_t i = 0; i < count; ++i, vector += 2, xs += splat(2 * kLanes)) {
    const Vector b = plane[min(vector + 1, last_vector)];
    const Vector c = plane[min(vector + 2, last_vector)];
    const HVX_VectorPair taps = Q6_W_vdeal_VVR(Q6_V_valign_VVR(c, b, shift), Q6_V_valign_VVR(b, a, shift), -4);
    const Mask earlier = Q6_Q_vcmp_gt_VwVw(splat(least), xs);
    const auto store = [&](Vector* output, uint32_t tap, Vector values) {
      Q6_vmem_QnRIV(earlier, output, Q6_V_vmux_QVV(within(xs + splat(tap), splat(width)), values, fill));
    };
    store(first + i, 0, Q6_V_lo_W(taps));
    if constexpr (Taps > 1) store(second + i, 1, Q6_V_hi_W(taps));
    if constexpr (Taps > 2)
      store(third + i, 2, Q6_V_valign_VVI(Q6_V_vror_VR(c, shift), Q6_V_lo_W(taps), kPlaneChannels));
    a = c;
  }
}

// For long rows of a few planes, as a network's first layer has: the inner loop goes along a row.
void gather_rows(const Im2col& given, const Memory& memory, Range vectors, Range planes) {
  const Im2col command = given;  // or every store would have it read again
  const uint32_t tap_pitch = command.output.pitch;
  const uint32_t last_vector = (command.batch * command.y.input * command.x.input - 1) / kLanes;
  const Vector fill = Q6_Vb_vsplat_R(command.fill);
  Position at = position_of(command, vectors.begin);
  RowFetcher fetcher(given, memory, planes, at);
  // Rows after the last image fill up the last vector, with padding.
  for (uint32_t pixel = vectors.begin * kLanes; pixel < vectors.end * kLanes;) {
    const uint32_t end = min(pixel + command.x.output - at.x, vectors.end * kLanes);
    const uint32_t count = wire::ceil_div(end, kLanes) - pixel / kLanes;
    const int32_t least = 2 * at.x - command.x.pad;
    const int32_t x = least - 2 * (pixel % kLanes);
    for_each_columns<2>(command.x, [&]<uint32_t Taps>(uint32_t kx) __attribute__((always_inline)) {
      const int32_t dx = kx * command.x.dilation;
      Vector* output = memory.at<Vector>(command.output.start) + pixel / kLanes +
                       (planes.begin * command.y.kernel * command.x.kernel + kx) * tap_pitch;
      for (uint32_t plane = planes.begin; plane < planes.end; ++plane) {
        const Vector* const input = memory.at<Vector>(command.input.start) + plane * command.input.pitch;
        for (uint32_t ky = 0; ky < command.y.kernel; ++ky, output += command.x.kernel * tap_pitch) {
          const uint32_t y = at.y * command.y.stride - command.y.pad + ky * command.y.dilation;
          const uint32_t width = y < command.y.input && at.image < command.batch ? command.x.input : 0;
          halve_row<Taps>(input, last_vector, (at.image * command.y.input + y) * command.x.input + x + dx, x + dx,
                          width, least + dx, fill, output, output + tap_pitch, output + 2 * tap_pitch, count);
        }
      }
    });
    pixel = end;
    at = at.y + 1 < command.y.output ? Position{at.image, at.y + 1, 0} : Position{at.image + 1, 0, 0};
    fetcher.keep_ahead_of(at);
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

// For a window that `only_shifts`, so that each tap is the whole plane, shifted.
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

// Whether every output pixel is as far from its window's first tap, counting through the planes.
bool only_shifts(const Im2col& command) {
  const bool is_one_image = command.batch == 1;
  return command.y.stride == 1 && command.x.stride == 1 && (command.y.input == command.y.output || is_one_image) &&
         (command.x.input == command.x.output || (is_one_image && command.y.output == 1));
}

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
  if (only_shifts(command)) {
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
  const bool has_long_rows = command.x.output >= 2 * kLanes && planes.end - planes.begin <= 4;
  (command.x.stride == 2   ? has_long_rows ? gather_rows : gather<2, false>
   : command.x.stride == 4 ? gather_by<4>
                           : gather_by<1>)(command, memory, vectors, planes);
}

}  // namespace hexane::kernels
