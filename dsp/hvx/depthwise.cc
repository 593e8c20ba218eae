// Three rows are shuffled so that each lane holds a column of one channel, which one vrmpy multiplies. Shifting those
// lanes gives the columns to the left, so every pixel is shuffled once.
#include "dsp/hvx/small_depthwise.h"
#include "dsp/hvx/vector.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::Depthwise;

// One of the three rows that a vector's windows see, as far as their right column.
struct Stream {
  Vector before;  // for the vector before
  Vector own;
  Vector loaded;  // the last aligned vector that went into those
  uint32_t next;  // the number of the one after it
};

// A pixel's x is kept as a fraction of the width, in 32 bits, so that it wraps by itself. Within so many vectors, its
// error stays under half a pixel.
constexpr uint32_t kExactVectors = 1024;
constexpr uint32_t kFetchedVectors = 128;

class Convolver {
 public:
  explicit Convolver(const Depthwise& command)
      : range_(command.range),
        fill_(command.fill),
        dilation_(command.dilation),
        width_(command.width),
        pixels_(command.height * command.width),
        last_(command.vectors() - 1),
        pixel_(UINT32_MAX / width_) {}

  [[gnu::always_inline]] void run(const Depthwise::Filter& filter, const Vector* input, Vector* output, uint32_t begin,
                                  uint32_t end) const;

 private:
  template <bool kPads>
  [[gnu::always_inline]] Vector load(const Vector* input, uint32_t vector) const {
    const Vector values = input[min(vector, last_)];
    const Mask inside = within(lane_numbers() + splat(vector * kLanes), splat(pixels_));
    return kPads ? Q6_V_vmux_QVV(inside, values, Q6_Vb_vsplat_R(fill_)) : values;
  }

  template <bool kPads>
  [[gnu::always_inline]] Stream start(const Vector* input, uint32_t vector, int32_t offset) const {
    const uint32_t first = vector + (offset >> 5);
    const Vector middle = load<kPads>(input, first);
    const Vector last = load<kPads>(input, first + 1);
    return {Q6_V_valign_VVR(middle, load<kPads>(input, first - 1), offset * kPlaneChannels),
            Q6_V_valign_VVR(last, middle, offset * kPlaneChannels), last, first + 2};
  }

  const wire::Output range_;
  const uint32_t fill_;
  const uint32_t dilation_;
  const uint32_t width_;
  const uint32_t pixels_;
  const uint32_t last_;
  const uint32_t pixel_;  // as that fraction, rounded down
};

// A step takes 18 packets, of which clang would make 23. It multiplies one vector's channels 0, 2, 1 and 3, finishes
// the vector before, and shuffles the rows of the next. Steps swap the registers of new and old rows and columns, and
// use the old ones for what passes.
void Convolver::run(const Depthwise::Filter& filter, const Vector* input, Vector* output, uint32_t begin,
                    uint32_t end) const {
  Sums biases;
  Sums scales;
  int32_t weights[Depthwise::kSize][kPlaneChannels];
#pragma unroll
  for (uint32_t c = 0; c < kPlaneChannels; ++c) {
    biases.channel[c] = splat(filter.bias[c]);
    scales.channel[c] = splat(filter.scale[c].word & ~0xffe0);
  }
  __builtin_memcpy(weights, __builtin_assume_aligned(filter.weights, 4), sizeof(weights));

  Stream above = start<true>(input, begin, dilation_ - dilation_ * width_);
  Stream level = start<false>(input, begin, dilation_);
  Stream below = start<true>(input, begin, dilation_ + dilation_ * width_);
  const Vector even_before = Q6_Vb_vshuffe_VbVb(level.before, above.before);
  const Vector odd_before = Q6_Vb_vshuffo_VbVb(level.before, above.before);
  Sums before{{Q6_Vh_vshuffe_VhVh(below.before, even_before), Q6_Vh_vshuffe_VhVh(below.before, odd_before),
               Q6_Vh_vshuffo_VhVh(below.before, even_before), Q6_Vh_vshuffo_VhVh(below.before, odd_before)}};
  Vector even = Q6_Vb_vshuffe_VbVb(level.own, above.own);
  Vector odd = Q6_Vb_vshuffo_VbVb(level.own, above.own);
  Vector last_below = load<true>(input, below.next > last_ ? below.next : last_);

  const uint32_t first_x = begin > 0 ? begin * kLanes % width_ : 0;
  Vector xs = (lane_numbers() + splat(first_x)) * splat(pixel_ + 1);
  const bool is_wide = width_ > dilation_;
  const Vector* next_above = input + (static_cast<int32_t>(above.next) > 0 ? above.next : 0);
  const Vector* next_level = input + level.next;
  const Vector* next_below = input + min(below.next, last_);
  Vector* next_output = output + begin;
  register uint32_t one asm("r0") = (end - begin + 1) / 2;  // first it has the loop's count
  register uint32_t tap asm("r1") = dilation_ * kPlaneChannels;
  register uint32_t taps asm("r2") = 2 * dilation_ * kPlaneChannels;
  register uint32_t up asm("r3") = (dilation_ - dilation_ * width_) * kPlaneChannels;
  register uint32_t down asm("r4") = (dilation_ + dilation_ * width_) * kPlaneChannels;

#define HEXANE_CHANNEL(c)                                                                       \
  [scale##c] "v"(scales.channel[c]), [left##c] "r"(weights[0][c]), [mid##c] "r"(weights[1][c]), \
      [right##c] "r"(weights[2][c])
  asm volatile(R"(
    .macro step first, a, l, b, old_a, old_l, old_b, c0, c1, c2, c3, old0, old1, old2, old3, has_left, has_right, next_left, next_right
    { %[m] = vlalign(\c0, \old0, r1); v0 = vmem(%[biases]+#0); \c3\().w = vmpyo(v1.w, %[scale3].h):<<1:sat
      p0 = cmp.gtu(%[level], %[last]) }
    { \old0 = vlalign(\c0, \old0, r2); v0.w += vrmpy(v2.ub, %[right0].b); if (!p1) %[last_below] = %[fill]
      %[xs].w = vadd(%[xs].w, %[advance].w) }
    { v0.w += vrmpy(%[m].ub, %[mid0].b); \old0 = vmux(\has_left, \old0, %[fill]); \c3\().w = vasr(\c3\().w, %[scale3].w)
      if (!p0) \old_l = vmem(%[level]++#1) }
    { v2 = vmux(\has_right, \c2, %[fill]); \c3\().h = vsat(\c3\().w, \c1\().w)
      \next_left = vcmp.gt(%[xs].uw, %[left_edge].uw); \next_right = vcmp.gt(%[right_edge].uw, %[xs].uw) }
    { %[m] = vlalign(\c2, \old2, r1); v1 = vmem(%[biases]+#2); v0.w += vrmpy(\old0\().ub, %[left0].b)
      \c3\().h = vadd(\c3\().h, %[zero_point].h):sat }
    { \old2 = vlalign(\c2, \old2, r2); v1.w += vrmpy(v2.ub, %[right2].b); \c1\().h = vshuffe(\old_b\().h, \old_a\().h)
      p2 = cmp.gtu(%[number], %[last_number]) }
    { v1.w += vrmpy(%[m].ub, %[mid2].b); \old2 = vmux(\has_left, \old2, %[fill])
      v3.ub = vasr(\c3\().h, v3.h, r0):rnd:sat; \l = valign(\old_l, \l, r1) }
    { v2 = vmux(\has_right, \c1, %[fill]); \old0\().w = vmpyo(v0.w, %[scale0].h):<<1:sat; v3.ub = vmax(v3.ub, %[min].ub)
      p1 = cmp.gtu(%[last], %[below]) }
    { %[m] = vlalign(\c1, \old1, r1); v0 = vmem(%[biases]+#1); v1.w += vrmpy(\old2\().ub, %[left2].b)
      \c3\().h = vshuffo(\old_b\().h, \old_a\().h) }
    { \old1 = vlalign(\c1, \old1, r2); v0.w += vrmpy(v2.ub, %[right1].b); v3.ub = vmin(v3.ub, %[max].ub)
      .if \first
        if (p3) vmem(%[output]++#1) = v3.new
      .else
        vmem(%[output]++#1) = v3.new
      .endif
    }
    { v0.w += vrmpy(%[m].ub, %[mid1].b); \old1 = vmux(\has_left, \old1, %[fill])
      \old0\().w = vasr(\old0\().w, %[scale0].w); if (p1) \old_b = vmem(%[below]++#1) }
    { v2 = vmux(\has_right, \c3, %[fill]); \old2\().w = vmpyo(v1.w, %[scale2].h):<<1:sat; \old_a = %[fill]
      p0 = cmp.eq(%[output], %[stop]) }
    { %[m] = vlalign(\c3, \old3, r1); v1 = vmem(%[biases]+#3); v0.w += vrmpy(\old1\().ub, %[left1].b)
      if (!p1) \old_b = %[last_below] }
    { \old3 = vlalign(\c3, \old3, r2); v1.w += vrmpy(v2.ub, %[right3].b); \old2\().w = vasr(\old2\().w, %[scale2].w)
      if (!p2) \old_a = vmem(%[above]++#1) }
    { v1.w += vrmpy(%[m].ub, %[mid3].b); \old3 = vmux(\has_left, \old3, %[fill]); v3.h = vsat(\old2\().w, \old0\().w)
      \a = valign(\old_a, \a, r3) }
    { \old1\().w = vmpyo(v0.w, %[scale1].h):<<1:sat; \b = valign(\old_b, \b, r4); %[m].b = vshuffe(\l\().b, \a\().b)
      %[number] = add(%[number], #1) }
    { v1.w += vrmpy(\old3\().ub, %[left3].b); v3.h = vadd(v3.h, %[zero_point].h):sat
      \old0\().h = vshuffe(\b\().h, %[m].h); \a\().b = vshuffo(\l\().b, \a\().b) }
    { \old1\().w = vasr(\old1\().w, %[scale1].w); v2 = vmux(\next_right, \old0, %[fill]); \old2\().h = vshuffo(\b\().h, %[m].h)
      .if \first
        if (p0) jump:nt 2f }
      .else
        }:endloop0
      .endif
    .endm

    { p3 = sp1loop0(1f, r0); v5.h = vshuffe(%[own_below].h, %[m].h); v7.h = vshuffo(%[own_below].h, %[m].h)
      q1 = vcmp.gt(%[right_edge].uw, %[xs].uw) }
    { v2 = vmux(q1, v5, %[fill]); q0 = vcmp.gt(%[xs].uw, %[left_edge].uw); r0 = #1; p1 = cmp.eq(r0, r0) }
  1:
    step 1, %[a], %[l], %[b], %[odd], v4, %[own_below], v5, v6, v7, v8, %[c0], %[c1], %[c2], %[c3], q0, q1, q2, q3
    step 0, %[odd], v4, %[own_below], %[a], %[l], %[b], %[c0], %[c1], %[c2], %[c3], v5, v6, v7, v8, q2, q3, q0, q1
    { %[c1] = v6 }
  2:
    { v1.w = vmpyo(v1.w, %[scale3].h):<<1:sat }
    { v1.w = vasr(v1.w, %[scale3].w) }
    { v1.h = vsat(v1.w, %[c1].w) }
    { v1.h = vadd(v1.h, %[zero_point].h):sat }
    { v3.ub = vasr(v1.h, v3.h, r0):rnd:sat }
    { v3.ub = vmax(v3.ub, %[min].ub) }
    { %[m].ub = vmin(v3.ub, %[max].ub) }
    .purgem step
  )"
               : [m] "+&v"(even), [odd] "+&v"(odd), [own_below] "+&v"(below.own), [a] "+&v"(above.loaded),
                 [l] "+&v"(level.loaded), [b] "+&v"(below.loaded), [c0] "+&v"(before.channel[0]),
                 [c1] "+&v"(before.channel[1]), [c2] "+&v"(before.channel[2]), [c3] "+&v"(before.channel[3]),
                 [last_below] "+&v"(last_below), [xs] "+&v"(xs), [above] "+&r"(next_above), [level] "+&r"(next_level),
                 [below] "+&r"(next_below), [output] "+&r"(next_output), [number] "+&r"(above.next), "+&r"(one)
               : HEXANE_CHANNEL(0), HEXANE_CHANNEL(1), HEXANE_CHANNEL(2),
                 HEXANE_CHANNEL(3), [biases] "r"(&biases), [fill] "v"(Q6_Vb_vsplat_R(fill_)),
                 [zero_point] "v"(Q6_Vh_vsplat_R(2 * range_.zero_point)), [min] "v"(Q6_Vb_vsplat_R(range_.min)),
                 [max] "v"(Q6_Vb_vsplat_R(range_.max)), [advance] "v"(splat(kLanes * (pixel_ + 1))),
                 [left_edge] "v"(splat(is_wide ? dilation_ * pixel_ : UINT32_MAX)),
                 [right_edge] "v"(splat(is_wide ? (width_ - dilation_) * pixel_ : 0)), [last] "r"(input + last_),
                 [last_number] "r"(last_), [stop] "r"(output + end - 1), "r"(tap), "r"(taps), "r"(up), "r"(down)
               : "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "q0", "q1", "q2", "q3", "p0", "p1", "p2", "p3",
                 "lc0", "sa0", "usr", "memory");
#undef HEXANE_CHANNEL
  *next_output = end > last_ ? Q6_V_vand_QV(Q6_Q_vsetq2_R(pixels_ * kPlaneChannels), even) : even;
}

}  // namespace

void run(const Depthwise& command, const Memory& memory, Share share) {
  if (command.by_rows != 0) return convolve_small(command, memory, share);
  const Convolver convolver(command);
  const auto* filters = memory.at<Depthwise::Filter>(command.filters);
  const auto* input = memory.at<Vector>(command.input.start);
  auto* output = memory.at<Vector>(command.output.start);
  const auto [first, end] = share.of(command.planes);
  prefetch(filters + first, (end - first) * sizeof(*filters));
  const uint32_t vectors = command.vectors();
  const bool is_near = command.input.start.buffer == wire::kVtcm;
  const uint32_t chunk = is_near ? kExactVectors : kFetchedVectors;
  const uint32_t reach = wire::ceil_div(command.dilation * (command.width + 1), kLanes) + 1;
  for_each_part(share, command.planes, vectors,
                [&](uint32_t plane, uint32_t begin, uint32_t stop) __attribute__((always_inline)) {
                  const Vector* const own = input + plane * command.input.pitch;
                  stop /= kVectorBytes;
                  for (uint32_t vector = begin / kVectorBytes; vector < stop; vector += chunk) {
                    // What the lowest row needs for the next chunk, which may be the next plane's first.
                    if (const uint32_t next = vector + reach + chunk; !is_near && next < vectors) {
                      prefetch(own + next, min(chunk, vectors - next) * kVectorBytes);
                    } else if (!is_near && plane + 1 < command.planes) {
                      prefetch(own + command.input.pitch, min(reach + chunk, vectors) * kVectorBytes);
                    }
                    convolver.run(filters[plane], own, output + plane * command.output.pitch, vector,
                                  min(vector + chunk, stop));
                  }
                });
}

}  // namespace hexane::kernels
