// Resize, as a separable filter: one axis at a time, as ONNX's specification defines it.
#include <cmath>

#include "compiler/engines/hvx/lowering/context.h"

namespace hexane::hvx {
namespace {

using wire::Blend;

struct ResizeAxis {
  int64_t input;
  int64_t output;
  double scale;
  double crop_start = 0;
  double crop_end = 1;
};

// The weight of each input that an output reads. The place after the last input stands for the extrapolation value.
using Taps = std::map<int64_t, double>;

class Sampler {
 public:
  explicit Sampler(const LoweringContext& context)
      : attributes_(context.attributes),
        mode_(attributes_.text("mode", "nearest")),
        coordinates_(attributes_.text("coordinate_transformation_mode", "half_pixel")) {}

  bool crops() const { return coordinates_ == "tf_crop_and_resize"; }

  Taps taps(const ResizeAxis& axis, int64_t output) const {
    // Rounding in the scale must not decide a tie.
    const double exact = source(axis, static_cast<double>(output));
    const double half = std::round(exact * 2) / 2;
    const double x = std::abs(exact - half) < 1e-6 * (std::abs(exact) + 1) ? half : exact;
    const int64_t last = axis.input - 1;
    if (crops() && (x < 0 || x > static_cast<double>(last))) return {{axis.input, 1}};
    if (mode_ == "nearest") return {{std::clamp<int64_t>(nearest(x, axis.scale), 0, last), 1}};

    const double stretch = attributes_.integer("antialias", 0) != 0 ? std::min(axis.scale, 1.0) : 1;
    const double reach = (mode_ == "cubic" ? 2 : 1) / stretch;
    Taps taps;
    double total = 0;
    for (int64_t i = std::llround(std::floor(x - reach)) + 1; static_cast<double>(i) < x + reach; ++i) {
      const double weight = kernel(std::abs(static_cast<double>(i) - x) * stretch);
      if (weight == 0 || ((i < 0 || i > last) && attributes_.integer("exclude_outside", 0) != 0)) continue;
      taps[std::clamp<int64_t>(i, 0, last)] += weight;
      total += weight;
    }
    for (auto& [index, weight] : taps) weight /= total;
    return taps;
  }

 private:
  double source(const ResizeAxis& axis, double x) const {
    const auto input = static_cast<double>(axis.input);
    const double length = axis.scale * input;
    const double centred = (x + 0.5) / axis.scale - 0.5;
    const double fraction = axis.output > 1 ? x / static_cast<double>(axis.output - 1) : 0;
    if (coordinates_ == "half_pixel") return centred;
    if (coordinates_ == "pytorch_half_pixel") return axis.output > 1 ? centred : 0;
    if (coordinates_ == "half_pixel_symmetric")
      return centred + input / 2 * (1 - static_cast<double>(axis.output) / length);
    if (coordinates_ == "tf_half_pixel_for_nn") return centred + 0.5;
    if (coordinates_ == "asymmetric") return x / axis.scale;
    if (coordinates_ == "align_corners") return fraction * (input - 1);
    if (!crops()) refuse("its coordinate mode is '{}'", coordinates_);
    return std::lerp(axis.crop_start, axis.crop_end, axis.output > 1 ? fraction : 0.5) * (input - 1);
  }

  int64_t nearest(double x, double scale) const {
    const std::string rounding = attributes_.text("nearest_mode", "round_prefer_floor");
    if (rounding == "ceil_if_shrinking") return std::llround(scale < 1 ? std::ceil(x) : std::floor(x));
    if (rounding == "floor") return std::llround(std::floor(x));
    if (rounding == "ceil") return std::llround(std::ceil(x));
    return std::llround(rounding == "round_prefer_ceil" ? std::floor(x + 0.5) : std::ceil(x - 0.5));
  }

  double kernel(double x) const {
    if (mode_ != "cubic") return 1 - x;
    const double a = attributes_.real("cubic_coeff_a", -0.75F);
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * a;
  }

  const Attributes& attributes_;
  std::string mode_;
  std::string coordinates_;
};

std::vector<ResizeAxis> axes_of(const LoweringContext& context, bool crops) {
  const Shape& from = context.value(0).shape;
  const Shape& to = context.output().shape;
  std::vector<ResizeAxis> axes;
  axes.reserve(from.size());
  for (size_t i = 0; i < from.size(); ++i)
    axes.push_back({from[i], to[i], static_cast<double>(to[i]) / static_cast<double>(from[i])});

  std::vector<int64_t> named = context.attributes.integers("axes");
  if (named.empty()) named = axes_between(0, from.size());
  std::vector<double> scales;
  std::ranges::copy(context.reals(2), std::back_inserter(scales));
  if (const std::string policy = context.attributes.text("keep_aspect_ratio_policy", "stretch");
      scales.empty() && policy != "stretch") {
    for (const int64_t size : context.integers(3))
      scales.push_back(static_cast<double>(size) / static_cast<double>(from[context.axis(named.at(scales.size()))]));
    std::ranges::fill(scales, policy == "not_larger" ? std::ranges::min(scales) : std::ranges::max(scales));
  }
  const std::vector<float> crop = crops ? context.reals(1) : std::vector<float>();
  for (size_t i = 0; i < named.size(); ++i) {
    ResizeAxis& axis = axes[context.axis(named[i])];
    if (!scales.empty()) axis.scale = scales.at(i);
    if (!crop.empty()) axis = {axis.input, axis.output, axis.scale, crop.at(i), crop.at(named.size() + i)};
  }
  return axes;
}

// How far beyond its inputs' range a result can lie, as a multiple of that range.
double overshoot(const std::vector<Taps>& lines) {
  double most = 0;
  for (const Taps& taps : lines) {
    double negative = 0;
    for (const auto& [index, weight] : taps) negative -= std::min(weight, 0.0);
    most = std::max(most, negative);
  }
  if (!(most < 1)) refuse("its weights are too large");
  return most;
}

// A 16-bit scale and zero point that hold any result of a pass with this overshoot.
QuantParams with_headroom(QuantParams input, double overshoot) {
  const QuantParams wide = input.widened();
  const double growth = 1 + 2 * overshoot;
  return {static_cast<float>(wide.scale * growth),
          static_cast<int>(std::lround((wide.zero_point + overshoot * UINT16_MAX) / growth)), 2};
}

View blended(ProgramBuilder& builder, const View& view, size_t axis, const std::vector<Taps>& lines,
             QuantParams quant) {
  const size_t count = std::ranges::max(lines, {}, &Taps::size).size();
  std::vector<Blend::Tap> weights;
  for (const Taps& taps : lines) {
    for (const auto& [index, weight] : taps) {
      weights.push_back(
          {static_cast<uint32_t>(index), static_cast<int32_t>(std::lround(std::ldexp(weight, Blend::kWeightBits)))});
    }
    weights.resize(weights.size() + count - taps.size());
  }
  const MatrixLayout layout = rows_layout(view.shape, axis);
  const wire::Operand input = builder.operand(builder.arrange(view, layout));
  Shape shape = view.shape;
  shape[axis] = std::ssize(lines);
  const View result = builder.allocate(shape, rows_layout(shape, axis), quant);
  builder.emit(Blend{.input = input,
                     .output = builder.operand(result),
                     .weights = builder.add_constant(bytes_of(weights)),
                     .input_lines = layout.lines(),
                     .lines = static_cast<uint32_t>(lines.size()),
                     .taps = static_cast<uint32_t>(count),
                     .vectors = layout.vectors(),
                     .factor = to_factor(std::ldexp(double{view.quant.scale} / quant.scale, -Blend::kResultBits))});
  return result;
}

// Appends the extrapolation value along the axis, with a scale and zero point that hold it as well as the input.
View extended(ProgramBuilder& builder, const View& view, size_t axis, float value) {
  const float low = std::min(value, view.quant.scale * static_cast<float>(-view.quant.zero_point));
  const float high =
      std::max(value, view.quant.scale * static_cast<float>(view.quant.largest() - view.quant.zero_point));
  if (!std::isfinite(value)) refuse("its extrapolation value is {}", value);
  const float scale = (high - low) / UINT16_MAX;
  const QuantParams quant{scale, static_cast<int>(std::lround(-low / scale)), 2};
  Shape shape = view.shape;
  shape[axis] = 1;
  return builder.joined({requantised(builder, view, quant), builder.filled(shape, value, quant)}, axis);
}

bool repeats_evenly(const std::vector<int32_t>& indices, int64_t inputs) {
  const int64_t times = std::ssize(indices) / inputs;
  if (times * inputs != std::ssize(indices)) return false;
  int64_t output = 0;
  return std::ranges::all_of(indices, [&](int32_t index) { return index == output++ / times; });
}

// A view in which each element comes several times in a row along the axis, to make it so long.
View repeated(ProgramBuilder& builder, const View& view, size_t axis, int64_t length) {
  Shape split = view.shape;
  split.insert(split.begin() + static_cast<ptrdiff_t>(axis) + 1, 1);
  const View once = view.reshaped(split);
  split[axis + 1] = length / view.shape[axis];
  Shape shape = view.shape;
  shape[axis] = length;
  return builder.broadcast(once, split).reshaped(shape);
}

}  // namespace

// The last axis goes first: making it the rows is a transpose, which is cheapest before the tensor has grown.
View lower_resize(const LoweringContext& context) {
  const Sampler sampler(context);
  const std::vector<ResizeAxis> axes = axes_of(context, sampler.crops());
  std::vector<std::vector<Taps>> passes(axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    // An axis is left alone wherever ONNX Runtime, which calibrates and runs any fallback, leaves it alone.
    const bool stays = !sampler.crops() && (axes[axis].scale == 1 || context.output().shape == context.value(0).shape);
    for (int64_t output = 0; output < axes[axis].output; ++output)
      passes[axis].push_back(stays ? Taps{{output, 1}} : sampler.taps(axes[axis], output));
  }
  const auto blends = [](const std::vector<Taps>& lines) {
    return std::ranges::any_of(lines, [](const Taps& taps) { return taps.size() != 1; });
  };
  const size_t last_blend = std::ranges::find_if(passes, blends) - passes.begin();
  if (last_blend < passes.size()) context.require_float("interpolates");

  View view = context.input(0);
  for (size_t axis = axes.size(); axis-- > 0;) {
    const std::vector<Taps>& lines = passes[axis];
    if (std::ranges::any_of(lines, [&](const Taps& taps) { return taps.contains(axes[axis].input); })) {
      view = extended(context.builder, view, axis, context.attributes.real("extrapolation_value", 0));
    }
    if (blends(lines)) {
      const QuantParams between = with_headroom(view.quant, overshoot(lines));
      view = blended(context.builder, view, axis, lines, axis == last_blend ? context.quant() : between);
      continue;
    }
    std::vector<int32_t> indices;
    std::ranges::transform(lines, std::back_inserter(indices), [](const Taps& taps) { return taps.begin()->first; });
    view = repeats_evenly(indices, axes[axis].input) ? repeated(context.builder, view, axis, std::ssize(indices))
                                                     : gathered(context.builder, view, axis, indices);
  }
  return view;
}

}  // namespace hexane::hvx
