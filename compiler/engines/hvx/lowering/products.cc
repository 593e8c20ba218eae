// Convolutions and matrix products.
#include <cmath>

#include "compiler/engines/hvx/lowering/context.h"
#include "runtime/base/arrays.h"

namespace hexane::hvx {
namespace {

// Narrows the Im2cols of a depthwise convolution to the window's columns and phases, and tells the command so.
void gather_less(std::vector<wire::Im2col>& im2cols, wire::WideDepthwise& command) {
  for (wire::Im2col& im2col : im2cols) {
    // Along one row, the taps of x follow one another as those of y do in an image.
    const bool is_one_row = im2col.y.output == 1 && im2col.y.kernel == 1;
    wire::Axis& rows = is_one_row ? im2col.x : im2col.y;
    command.vectors = wire::ceil_div(im2col.batch * im2col.y.output * im2col.x.output, wire::kLanes);
    command.phases = command.rows = rows.kernel;
    command.columns = is_one_row ? 1 : im2col.x.kernel;
    const uint32_t phases = std::min(rows.stride, rows.kernel);
    const uint32_t further = (rows.kernel - 1) / phases * rows.dilation;
    if (im2col.batch > 1 || (rows.stride > 1 && rows.dilation > 1) ||
        uint64_t{phases} * (rows.output + further) >= uint64_t{rows.kernel} * rows.output)
      continue;
    command.phases = rows.kernel = phases;
    command.row_pixels = rows.dilation * (is_one_row ? 1 : im2col.x.output);
    rows.output += further;
  }
}

// `image` and `shape` are [batch, channels, ...].
View convolve(const LoweringContext& context, const View& image, const Window& window, const Shape& shape) {
  const Value& weights = context.value(1);
  if (!weights.encoding || weights.type == DataType::kFloat32) refuse("its weights could not be quantised");
  const Tensor wide = converted(*weights.constant, DataType::kInt16);
  Filters filters{.weights = wide.values<int16_t>(),
                  .biases = context.value(2).constant->values<int32_t>(),
                  .factors = {},
                  .inputs = static_cast<uint32_t>(image.shape[1]),
                  .groups = channels_of(context.graph, context.node)->groups,
                  .taps = static_cast<uint32_t>(window.taps()),
                  .input = image.quant};
  for (int64_t output = 0; output < shape[1]; ++output) {
    const std::vector<float>& scales = weights.encoding->scales;
    filters.factors.push_back(double{scales[output % scales.size()]} * image.quant.scale / context.quant().scale);
  }

  ProgramBuilder& builder = context.builder;
  std::vector<wire::Im2col> im2cols = im2cols_of(builder, image, window, shape, image.quant.zero_point);
  const MatrixLayout layout = image_layout(shape);
  const View result = builder.allocate(shape, layout, context.quant());
  const auto finish = [&](auto packed) {
    packed.command.filters = builder.result().filters_of[context.node.inputs[1]] = builder.add_constant(packed.bytes);
    if constexpr (requires { packed.command.range; }) {
      packed.command.range = context.range();
      packed.command.output = builder.planes(result);
    } else {
      packed.command.floor = context.floor();
      packed.command.output = builder.operand(result);
    }
    builder.emit(packed.command, std::move(im2cols));
  };

  const auto with_pixels = [&](auto packed) {
    packed.command.pixels = layout.columns();
    return packed;
  };
  const bool is_narrow = result.quant.bytes == 1 && suits_gemm(filters);
  const bool has_few_pixels = filters.groups == 1 && layout.columns() <= kMaxGemvPixels;
  // A block of WideGemv's lanes costs, for each pixel, what two planes cost WideGemm.
  const bool fills_lanes = 2 * layout.columns() * wire::ceil_div(layout.lines(), wire::kLanes) < layout.lines();
  if (auto depthwise = is_narrow ? pack_for_depthwise(filters, im2cols.front()) : std::nullopt) {
    im2cols.clear();
    finish(std::move(*depthwise));
  } else if (auto wide = filters.taps > 2 && filters.groups > 1 ? pack_for_wide_depthwise(filters) : std::nullopt) {
    gather_less(im2cols, wide->command);
    finish(std::move(*wide));
  } else if (is_narrow) {
    has_few_pixels ? finish(with_pixels(pack_for_gemv(filters))) : finish(pack_for_gemm(filters));
  } else if (auto gemv = has_few_pixels && fills_lanes ? pack_for_wide_gemv(filters) : std::nullopt) {
    finish(with_pixels(std::move(*gemv)));
  } else {
    finish(pack_for_wide_gemm(filters, context.node.approximate));
  }
  return result;
}

// The bits that a WideGemm drops from such sums, and the factor for what is left. They are quick where that moves no
// result by more than a sixteenth of a step.
std::pair<int, wire::Factor> sum_scaling(double largest_sum, double factor, int quick_drop) {
  const double quick = std::ldexp(factor, quick_drop);
  if (std::ldexp(largest_sum, -quick_drop) < INT32_MAX - 2 && quick >= 0x1p-12 &&
      quick < (quick_drop > 0 ? 0x1p-4 : 0.999))
    return {quick_drop, {static_cast<int32_t>(std::lround(std::ldexp(quick, 31))), 0, 0}};
  const int drop = bits_to_drop(largest_sum);
  return {drop, to_factor(std::ldexp(factor, drop))};
}

// An operand of a MatMul, broadcast and reshaped to [batches, rows, columns].
View as_matrices(ProgramBuilder& builder, const View& view, Shape batches, bool is_first) {
  Shape shape = view.shape;
  if (shape.size() == 1) shape.insert(is_first ? shape.begin() : shape.end(), 1);
  const int64_t count = size_of(batches);
  batches.insert(batches.end(), shape.end() - 2, shape.end());
  return builder.broadcast(view.reshaped(shape), batches).reshaped({count, shape[shape.size() - 2], shape.back()});
}

}  // namespace

std::vector<wire::Im2col> im2cols_of(ProgramBuilder& builder, const View& image, const Window& window,
                                     const Shape& output, int fill) {
  if (window.axes.size() > 2) refuse("its window has more than 2 dimensions");
  // A window of one dimension slides along x.
  const auto axis = [&](size_t from_end) -> wire::Axis {
    if (from_end > window.axes.size()) return {1, 1};
    const Window::Axis& a = *(window.axes.end() - from_end);
    const auto narrow = [](int64_t value) { return static_cast<uint32_t>(value); };
    return {narrow(*(image.shape.end() - from_end)),
            narrow(*(output.end() - from_end)),
            narrow(a.kernel),
            narrow(a.stride),
            narrow(a.dilation),
            narrow(a.pad_before)};
  };
  const MatrixLayout layout = image_layout(image.shape);
  const View arranged = builder.arrange(image, layout);

  std::vector<wire::Im2col> im2cols(arranged.quant.bytes);
  for (int byte = 0; wire::Im2col& im2col : im2cols) {
    im2col.input = builder.planes(arranged, byte);
    im2col.planes = layout.lines();
    im2col.batch = image.shape[0];
    im2col.y = axis(2);
    im2col.x = axis(1);
    im2col.fill = fill >> 8 * byte++ & UINT8_MAX;
    if (!im2col.y.valid() || !im2col.x.valid()) refuse("its window reaches too far for the kernels");
  }
  return im2cols;
}

View lower_conv(const LoweringContext& context) {
  return convolve(context, context.input(0), context.node.window, context.output().shape);
}

View lower_linear(const LoweringContext& context) {
  const Channels channels = *channels_of(context.graph, context.node);
  const View input = context.input(0);
  const int64_t outer = channels.input.outer;
  const int64_t inner = channels.input.inner;
  const int64_t outputs = channels.output.channels;

  // A flattened image is read where it lies, by a window that covers it.
  const int64_t pixels = input.strides.empty() ? 1 : input.strides.back().size;
  if (inner == 1 && pixels > 1 && pixels < channels.input.channels && channels.input.channels % pixels == 0) {
    const Shape image{outer, channels.input.channels / pixels, pixels};
    if (context.builder.own_layout(input) == image_layout(image))
      return convolve(context, input.reshaped(image), {{{pixels}}}, {outer, outputs, 1});
  }
  const View result =
      convolve(context, input.reshaped({outer, channels.input.channels, inner}), {{{1}}}, {outer, outputs, inner});
  return context.builder.transposed(result, {0, 2, 1});
}

// The first operand's rows are the pixels, and the second is packed into filters as the program runs.
View lower_matmul(const LoweringContext& context) {
  context.require_float("multiplies");
  ProgramBuilder& builder = context.builder;
  Shape batches = context.output().shape;
  batches.resize(batches.size() - (context.value(0).shape.size() > 1) - (context.value(1).shape.size() > 1));
  const View first = as_matrices(builder, context.input(0), batches, true);
  View second = context.input(1);
  // Pack needs a centred zero point. Requantising to that loses least in 16 bits.
  if (second.quant != second.quant.centred()) second = requantised(builder, second, second.quant.widened().centred());
  second = as_matrices(builder, second, batches, false);

  const int64_t groups = first.shape[0];
  const int64_t length = first.shape[2];
  if (length > wire::WideGemm::kMaxLength)
    refuse("it sums {} products; the limit is {}", length, wire::WideGemm::kMaxLength);
  const Shape shape{groups, first.shape[1], second.shape[2]};
  const auto [drop, factor] = sum_scaling(static_cast<double>(length) * first.quant.reach() * second.quant.reach(),
                                          double{first.quant.scale} * second.quant.scale / context.quant().scale,
                                          wire::WideGemm::quick_drop(first.quant.bytes, second.quant.bytes));

  wire::Pack pack{.input = builder.operand(builder.arrange(second, layout_of(second.shape, "cpc", false))),
                  .output = {},
                  .groups = static_cast<uint32_t>(groups),
                  .outputs = static_cast<uint32_t>(shape[2]),
                  .length = static_cast<uint32_t>(length),
                  .other_zero_point = first.quant.zero_point,
                  .drop = drop,
                  .factor = factor};
  const Shape bytes{groups * pack.group_planes() * pack.filter_bytes()};
  pack.output = builder.operand(builder.allocate(bytes, flat_layout(bytes), kBoolQuant, /*in_ddr=*/true)).start;
  builder.emit(pack);

  // The first operand is read as one image, whose channels are every group's planes.
  const MatrixLayout layout = layout_of(first.shape, "gpc", true);
  View image = builder.arrange(first, layout);
  image.shape = {1, layout.rows(), layout.columns()};
  image.strides = image_layout(image.shape).strides;

  const View result = builder.allocate(shape, layout_of(shape, "gpc", true), context.quant());
  builder.emit(wire::WideGemm{.input = {},
                              .output = builder.operand(result),
                              .filters = pack.output,
                              .vectors = 0,
                              .depth = pack.depth(),
                              .groups = pack.groups,
                              .group_planes = pack.group_planes(),
                              .weight_byte_planes = pack.input.byte_planes(),
                              .floor = 0},
               im2cols_of(builder, image, {{{1}}}, image.shape, 0));
  return result;
}

}  // namespace hexane::hvx
