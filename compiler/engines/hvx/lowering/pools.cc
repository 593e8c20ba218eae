// Max and average pools, over windows or whole images.
#include <cmath>

#include "compiler/engines/hvx/lowering/context.h"

namespace hexane::hvx {
namespace {

// The most bytes whose sum fits 32 bits.
constexpr int64_t kMaxNarrowMean = INT32_MAX / UINT8_MAX;

// How many values each window along an axis averages.
std::vector<int64_t> window_sizes(const Window::Axis& axis, int64_t input, int64_t output, bool counts_padding) {
  const int64_t first = counts_padding ? -axis.pad_before : 0;
  const int64_t end = counts_padding ? input + axis.pad_after : input;
  std::vector<int64_t> sizes(output);
  for (int64_t position = 0; position < output; ++position) {
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t source = position * axis.stride - axis.pad_before + tap * axis.dilation;
      sizes[position] += source >= first && source < end;
    }
  }
  return sizes;
}

// A mean's divisor for each output pixel, padded to whole vectors: the product of the window's sizes along the axes.
std::vector<double> divisors(const LoweringContext& context) {
  const Shape& output = context.output().shape;
  std::vector<double> sizes(output[0], 1);
  const std::vector<Window::Axis>& axes = context.node.window.axes;
  const bool counts_padding = context.attributes.integer("count_include_pad", 0) != 0;
  for (size_t i = 0; context.node.op == Op::kAveragePool && i < axes.size(); ++i) {
    const std::vector along = window_sizes(axes[i], context.value(0).shape[i + 2], output[i + 2], counts_padding);
    std::vector<double> products;
    for (const double size : sizes) {
      for (const int64_t other : along) products.push_back(size * static_cast<double>(std::max<int64_t>(other, 1)));
    }
    sizes = std::move(products);
  }
  sizes.resize(image_layout(output).vectors() * wire::kLanes, sizes.back());
  return sizes;
}

}  // namespace

View lower_pool(const LoweringContext& context) {
  ProgramBuilder& builder = context.builder;
  const bool mean = context.node.op == Op::kAveragePool;
  const Window& window = context.node.window;
  const wire::Reduction reduction = mean ? wire::kMean : wire::kMax;
  const View input = context.input(0);
  const Shape& shape = context.output().shape;
  const auto taps = static_cast<uint32_t>(window.taps());

  std::vector<wire::Im2col> im2cols = im2cols_of(builder, input, window, shape, mean ? input.quant.zero_point : 0);
  const MatrixLayout layout = image_layout(shape);
  const View result = builder.allocate(shape, layout, context.quant());
  const double ratio = double{input.quant.scale} / result.quant.scale;
  const std::vector<double> sizes = divisors(context);

  if (mean ? input.quant.bytes + result.quant.bytes == 2 && taps <= kMaxNarrowMean
           : input.quant.bytes == 1 && input.quant == result.quant) {
    const std::vector scales = map_to_vector(sizes, [&](double size) { return to_scale(ratio / size); });
    builder.emit(wire::Pool{.input = {},
                            .output = builder.planes(result),
                            .planes = layout.lines(),
                            .taps = taps,
                            .vectors = 0,
                            .reduction = reduction,
                            .scales = mean ? builder.add_constant(bytes_of(scales)) : wire::Address{},
                            .bias = static_cast<int32_t>(-int64_t{taps} * input.quant.zero_point),
                            .range = context.range()},
                 std::move(im2cols));
    return result;
  }

  using wire::WidePool;
  if (taps > WidePool::kMaxTaps)
    refuse("its window has {} values; beyond 8 bits the limit is {}", taps, WidePool::kMaxTaps);
  const double smallest = std::ranges::min(sizes);
  const std::vector weights =
      map_to_vector(sizes, [&](double size) { return static_cast<int32_t>(std::lround(INT32_MAX * smallest / size)); });
  builder.emit(
      WidePool{
          .input = {.start = {}, .pitch = 0, .high = 0, .zero_point = static_cast<uint16_t>(input.quant.zero_point)},
          .output = builder.operand(result),
          .weights = builder.add_constant(bytes_of(weights)),
          .planes = layout.lines(),
          .taps = taps,
          .vectors = 0,
          .reduction = reduction,
          .factor = to_factor(std::ldexp(ratio / smallest, wire::ceil_log2(taps) - WidePool::kResultBits)),
          .floor = context.floor()},
      std::move(im2cols));
  return result;
}

View lower_global_pool(const LoweringContext& context) {
  ProgramBuilder& builder = context.builder;
  const bool mean = context.node.op == Op::kGlobalAveragePool;
  const View input = context.input(0);
  const wire::Layout sizes = split_at(input.shape, 1);
  const bool has_kernel =
      mean ? sizes.inner <= kMaxNarrowMean : input.quant.bytes == 1 && input.quant == context.quant();
  // Where the pixels are channels already, as after a transformer, they are summed there.
  const bool pixels_in_lanes = builder.is_unplaced(input) || input.strides.empty() || input.strides.back().row == 0;
  if (!has_kernel || !pixels_in_lanes)
    return reduce(context, axes_between(2, input.shape.size()), mean ? Op::kReduceMean : Op::kReduceMax);

  const View image = builder.arrange(input, image_layout(input.shape));
  const View result = builder.allocate(context.output().shape, image_layout(context.output().shape), context.quant());
  if (!mean) {
    builder.emit(wire::GlobalPool{builder.planes(image),
                                  builder.planes(result),
                                  sizes.planes(),
                                  sizes.outer,
                                  sizes.inner,
                                  wire::kMax,
                                  {},
                                  0,
                                  context.range()});
    return result;
  }
  const int excess = bits_to_drop(static_cast<double>(input.quant.largest()) * sizes.inner);
  const int drop = std::clamp<int>(excess, 0, wire::GlobalMean::kMaxDrop);
  wire::Factor factor = to_factor(std::ldexp(double{input.quant.scale} / result.quant.scale / sizes.inner, drop));
  // A factor rounds twice. A small sum is shifted up first, so that only the second time counts.
  const int room = std::max(std::min(-excess - factor.boost, 30 - factor.shift), 0);
  factor.boost += room;
  factor.shift += room;
  builder.emit(wire::GlobalMean{.input = builder.operand(image),
                                .output = builder.operand(result),
                                .planes = sizes.planes(),
                                .batch = sizes.outer,
                                .pixels = sizes.inner,
                                .drop = static_cast<uint32_t>(drop),
                                .bias = static_cast<int32_t>(-int64_t{sizes.inner} * input.quant.zero_point >> drop),
                                .factor = factor,
                                .floor = context.floor()});
  return result;
}

}  // namespace hexane::hvx
