// Three rows are shuffled so that each lane holds a column of one channel, which one vrmpy multiplies. Shifting those
// lanes gives the columns to the left, so every pixel is shuffled once.
#include "dsp/hvx/vector.h"
#include "dsp/kernels.h"

namespace hexane::kernels {
namespace {

using wire::Depthwise;

using Columns = Sums;

class Convolver {
 public:
  explicit Convolver(const Depthwise& command)
      : narrow_(command.range),
        fill_(Q6_Vb_vsplat_R(command.fill)),
        dilation_(command.dilation),
        width_(command.width),
        pixels_(command.height * command.width),
        last_vector_(command.vectors() - 1),
        advance_(kLanes % width_),
        first_xs_(Q6_Vh_vshuffe_VhVh(remainders(), remainders())) {}

  [[gnu::always_inline]] void run(const Depthwise::Filter& filter, const Vector* input, Vector* output, uint32_t begin,
                                  uint32_t end, uint32_t first_x) {
#pragma unroll
    for (uint32_t c = 0; c < kPlaneChannels; ++c) {
      bias_[c] = filter.bias[c];
      scales_.channel[c] = splat(filter.scale[c].word & ~0xffe0);
#pragma unroll
      for (uint32_t x = 0; x < Depthwise::kSize; ++x)
        __builtin_memcpy(&weights_[x][c], __builtin_assume_aligned(filter.weights[x][c], 4), sizeof(int32_t));
    }
    input_ = input;
    xs_ = wrapped(first_xs_, first_x);
    before_ = columns<true>(begin - 1);

    // Between these, all three rows lie inside the image.
    const uint32_t reach = dilation_ * width_;
    const uint32_t first_inner = min(wire::ceil_div(reach, kLanes), end);
    const uint32_t inner_end = min(pixels_ > reach + 2 * kLanes ? (pixels_ - reach) / kLanes - 1 : 0, end);
    for (uint32_t i = begin; i < end;) {
      if (i < first_inner || i + 1 >= inner_end) {
        output[i] = step<true>(i);
        ++i;
        continue;
      }
#pragma nounroll
      for (uint32_t pairs = (inner_end - i) / 2; pairs > 0; --pairs, i += 2) {
        const Vector first = step<false>(i);
        const Vector second = step<false>(i + 1);
        output[i] = first;
        output[i + 1] = second;
      }
    }
  }

 private:
  Vector remainders() const {
    Vector lanes = lane_numbers();
    for (uint32_t multiple = 16 * width_; multiple >= width_ && multiple > 0; multiple /= 2)
      lanes = Q6_V_vmux_QVV(within(lanes, splat(multiple)), lanes, lanes - splat(multiple));
    return lanes;
  }

  [[gnu::always_inline]] Vector wrapped(Vector xs, uint32_t advance) const {
    return Q6_Vuh_vmin_VuhVuh(Q6_Vh_vadd_VhVh(xs, Q6_Vh_vsplat_R(advance)),
                              Q6_Vh_vadd_VhVh(xs, Q6_Vh_vsplat_R(advance - width_)));
  }

  template <bool kChecks>
  [[gnu::always_inline]] Vector row(uint32_t vector, int32_t offset) const {
    const uint32_t first = vector + (offset >> 5);
    if constexpr (!kChecks) return Q6_V_valign_VVR(input_[first + 1], input_[first], offset * kPlaneChannels);
    const Vector values = Q6_V_valign_VVR(input_[min(first + 1, last_vector_)], input_[min(first, last_vector_)],
                                          offset * kPlaneChannels);
    return Q6_V_vmux_QVV(within(lane_numbers() + splat(vector * kLanes + offset), splat(pixels_)), values, fill_);
  }

  // Those at the right of a vector's windows.
  template <bool kChecks>
  [[gnu::always_inline]] Columns columns(uint32_t vector) const {
    const Vector above = row<kChecks>(vector, dilation_ - dilation_ * width_);
    const Vector level = row<kChecks>(vector, dilation_);
    const Vector below = row<kChecks>(vector, dilation_ + dilation_ * width_);
    const Vector even = Q6_Vb_vshuffe_VbVb(level, above);
    const Vector odd = Q6_Vb_vshuffo_VbVb(level, above);
    return {{Q6_Vh_vshuffe_VhVh(below, even), Q6_Vh_vshuffe_VhVh(below, odd), Q6_Vh_vshuffo_VhVh(below, even),
             Q6_Vh_vshuffo_VhVh(below, odd)}};
  }

  template <bool kChecks>
  [[gnu::always_inline]] Vector step(uint32_t vector) {
    const Columns right = columns<kChecks>(vector);
    const Mask has_left = Q6_Q_vcmp_gt_VuhVuh(xs_, Q6_Vh_vsplat_R(dilation_ - 1));
    const Mask has_right = Q6_Q_vcmp_gt_VuhVuh(Q6_Vh_vsplat_R(width_ > dilation_ ? width_ - dilation_ : 0), xs_);
    xs_ = wrapped(xs_, advance_);
    Sums sums;
#pragma unroll
    for (uint32_t c = 0; c < kPlaneChannels; ++c) {
      const auto back = [&](uint32_t taps) {
        return Q6_V_vlalign_VVR(right.channel[c], before_.channel[c], taps * dilation_ * kPlaneChannels);
      };
      Vector sum = Q6_Vw_vrmpyacc_VwVubRb(splat(bias_[c]), back(1), weights_[1][c]);
      sum = Q6_Vw_vrmpyacc_VwVubRb(sum, Q6_V_vmux_QVV(has_right, right.channel[c], fill_), weights_[2][c]);
      sum = Q6_Vw_vrmpyacc_VwVubRb(sum, Q6_V_vmux_QVV(has_left, back(2), fill_), weights_[0][c]);
      sums.channel[c] = Q6_Vw_vasr_VwVw(Q6_Vw_vmpyo_VwVh_s1_sat(sum, scales_.channel[c]), scales_.channel[c]);
    }
    before_ = right;
    return narrow_(sums);
  }

  const Narrower narrow_;
  const Vector fill_;
  const uint32_t dilation_;
  const uint32_t width_;
  const uint32_t pixels_;
  const uint32_t last_vector_;
  const uint32_t advance_;  // of x, from a vector to the next
  const Vector first_xs_;   // in both halves of each lane

  const Vector* input_;
  int32_t bias_[kPlaneChannels];
  int32_t weights_[Depthwise::kSize][kPlaneChannels];
  Sums scales_;
  Vector xs_;
  Columns before_;
};

}  // namespace

void run(const Depthwise& command, const Memory& memory, Share share) {
  Convolver convolver(command);
  const auto* filters = memory.at<Depthwise::Filter>(command.filters);
  const auto [first, end] = share.of(command.planes);
  prefetch(filters + first, (end - first) * sizeof(*filters));
  for_each_part(share, command.planes, command.vectors(),
                [&](uint32_t plane, uint32_t begin, uint32_t stop) __attribute__((always_inline)) {
                  const uint32_t vector = begin / kVectorBytes;
                  convolver.run(filters[plane], memory.at<Vector>(command.input.start) + plane * command.input.pitch,
                                memory.at<Vector>(command.output.start) + plane * command.output.pitch, vector,
                                stop / kVectorBytes, vector > 0 ? vector * kLanes % command.width : 0);
                });
}

}  // namespace hexane::kernels
