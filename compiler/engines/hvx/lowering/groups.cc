// Softmax, norms and reductions. Their axes become channels, so that each result has a lane to itself.
#include <cmath>
#include <functional>
#include <numbers>
#include <utility>

#include "compiler/engines/hvx/lowering/context.h"

namespace hexane::hvx {
namespace {

struct Grouped {
  std::string roles;
  wire::Operand input;
  wire::Groups groups;
};

// Lays the axes out as channels. Leading axes become groups if the tensor lies that way already, as attention scores
// do. All others become pixels.
Grouped group_along(ProgramBuilder& builder, const View& view, const Shape& axes) {
  std::string roles(view.shape.size(), 'p');
  int64_t length = 1;
  for (const int64_t axis : axes) {
    if (std::exchange(roles[axis], 'c') == 'p') length *= view.shape[axis];
  }
  for (std::string other = roles; other.find('p') != other.npos;) {
    other[other.find('p')] = 'g';
    if (builder.own_layout(view) == layout_of(view.shape, other, true)) roles = other;
  }
  const MatrixLayout layout = layout_of(view.shape, roles, true);
  const wire::Groups groups{static_cast<uint32_t>(size_of(view.shape) / length / layout.columns()),
                            static_cast<uint32_t>(length), layout.vectors()};
  return {roles, builder.operand(builder.arrange(view, layout)), groups};
}

View reduced(const LoweringContext& context, const Shape& axes, wire::Reduce command, QuantParams quant, auto factor) {
  const View input = context.input(0);
  context.require_float("reduces");
  const Grouped grouped = group_along(context.builder, input, axes);
  Shape shape = input.shape;
  for (const int64_t axis : axes) shape[axis] = 1;
  const View result = context.builder.allocate(shape, layout_of(shape, grouped.roles, true), quant);
  command.input = grouped.input;
  command.output = context.builder.operand(result);
  command.groups = grouped.groups;
  command.factor = to_factor(factor(input.quant.scale, grouped.groups.length));
  context.builder.emit(command);
  return result;
}

// The normalised input, in 16 bits that span `reach` standard deviations either side of zero.
View normalised(ProgramBuilder& builder, const View& input, size_t first_axis, bool centres, double epsilon,
                double reach) {
  using wire::Normalise;
  constexpr uint32_t kMaxLength = 1 << 24;  // the kernel's sums are exact up to here
  const double root_epsilon = std::ldexp(std::sqrt(epsilon) / input.quant.scale, Normalise::kStepBits);
  if (!(root_epsilon < 1 << 29)) refuse("its epsilon outweighs its whole input");
  const Grouped grouped = group_along(builder, input, axes_between(first_axis, input.shape.size()));
  const uint32_t length = grouped.groups.length;
  if (length > kMaxLength) refuse("it normalises {} values at once; the limit is {}", length, kMaxLength);
  const QuantParams quant{static_cast<float>(reach / INT16_MAX), 1 << 15, 2};

  const View result = builder.allocate(input.shape, layout_of(input.shape, grouped.roles, true), quant);
  builder.emit(
      Normalise{.input = grouped.input,
                .output = builder.operand(result),
                .groups = grouped.groups,
                .centres = centres,
                .inverse_length = static_cast<int32_t>((uint64_t{1} << (30 + wire::ceil_log2(length))) / length),
                .root_epsilon = static_cast<int32_t>(std::lround(root_epsilon)),
                .factor = to_factor(std::ldexp(1 / quant.scale, -Normalise::kResultBits))});
  return result;
}

// The standard deviations beyond which a norm's output saturates in every channel.
double clamp_deviations(const LoweringContext& context) {
  const Tensor* gains = floats_of(context.graph, *context.node.input(1));
  const Tensor* offsets = context.has(2) ? floats_of(context.graph, *context.node.input(2)) : nullptr;
  if (gains == nullptr || (context.has(2) && offsets == nullptr)) return INFINITY;
  double least_gain = INFINITY;
  for (const float gain : gains->values<float>()) {
    if (gain != 0) least_gain = std::min<double>(least_gain, std::abs(gain));
  }
  double largest_offset = 0;
  if (offsets != nullptr) {
    for (const float offset : offsets->values<float>())
      largest_offset = std::max<double>(largest_offset, std::abs(offset));
  }
  return (context.quant().reach() * double{context.quant().scale} + largest_offset) / least_gain;
}

// No normalised value exceeds the root of the length. For a long row, 16 bits over all of that would be coarse, so what
// lies beyond 256 deviations is a second term, which is exactly zero for the other values.
View apply_gains(const LoweringContext& context, int64_t length, const std::function<View(double)>& normalised_within,
                 const View& gain, const std::optional<View>& offset) {
  constexpr double kUsualReach = 256;
  ProgramBuilder& builder = context.builder;
  const double root = std::sqrt(static_cast<double>(length));
  const View usual = normalised_within(std::min(root, kUsualReach));
  View result = multiply_add(builder, usual, gain, offset, context.quant());
  const double reach = std::min(root, clamp_deviations(context));
  if (reach <= kUsualReach) return result;

  const View whole = normalised_within(std::exp2(std::ceil(std::log2(reach))));
  const View minus_one = builder.filled({1}, -1, {0x1p-15F, 1 << 15, 2});
  const View excess = multiply_add(builder, requantised(builder, whole, usual.quant), minus_one, whole, whole.quant);
  return multiply_add(builder, excess, gain, result, context.quant());
}

}  // namespace

View lower_softmax(const LoweringContext& context) {
  using wire::Softmax;
  ProgramBuilder& builder = context.builder;
  const View input = context.input(0);
  const Grouped grouped = group_along(builder, input, Shape(1, softmax_axis(context.graph, context.node)));

  const MatrixLayout layout = layout_of(input.shape, grouped.roles, true);
  const View result = builder.allocate(input.shape, layout, context.quant());
  wire::Operand scratch =
      builder.operand(result.quant.bytes > 1 ? result : builder.allocate(input.shape, layout, kIntegerQuant));
  scratch.zero_point = 0;
  builder.emit(Softmax{.input = grouped.input,
                       .scratch = scratch,
                       .output = builder.operand(result),
                       .groups = grouped.groups,
                       .rate = to_factor(std::ldexp(input.quant.scale * std::numbers::log2e, Softmax::kRateBits)),
                       .factor = to_factor(std::ldexp(1.0 / result.quant.scale, -Softmax::kResultBits))});
  return result;
}

View lower_norm(const LoweringContext& context) {
  if (context.output_position != 0) refuse("its mean or deviation is used");
  ProgramBuilder& builder = context.builder;
  const double epsilon = context.attributes.real("epsilon", 1e-5F);
  const View input = context.input(0);
  const View gain = context.input(1);
  std::optional<View> offset = context.has(2) ? std::optional(context.input(2)) : std::nullopt;
  if (context.node.is(Trait::kRowNorm)) {
    const size_t axis = context.axis(context.attributes.integer("axis", -1));
    const auto within_rows = [&](double reach) {
      return normalised(builder, input, axis, context.node.op == Op::kLayerNormalization, epsilon, reach);
    };
    return apply_gains(context, size_of(std::span(input.shape).subspan(axis)), within_rows, gain, offset);
  }

  // Opset 18 has a gain for each group, and later ones for each channel. They are applied with the channels as planes.
  const int64_t batch = input.shape.at(0);
  const int64_t groups = context.attributes.integer("num_groups", input.shape.at(1));
  const int64_t gains = size_of(gain.shape);
  const int64_t image = size_of(input.shape) / batch;
  if (groups < 1 || image % groups != 0) refuse("its {} groups do not divide its channels", groups);
  const auto within_groups = [&](double reach) {
    const View normal = normalised(builder, input.reshaped({batch, groups, image / groups}), 2, true, epsilon, reach);
    return builder.arrange(normal.reshaped(input.shape), image_layout(input.shape))
        .reshaped({batch, gains, image / gains});
  };
  if (offset) offset = offset->reshaped({gains, 1});
  return apply_gains(context, image / groups, within_groups, gain.reshaped({gains, 1}), offset);
}

View reduce(const LoweringContext& context, const Shape& axes, Op op) {
  using wire::Reduce;
  const bool sums = op == Op::kReduceSum || op == Op::kReduceMean;
  Reduce command{};
  command.operation = sums ? Reduce::kSum : Reduce::kExtreme;
  command.least = op == Op::kReduceMin;
  command.floor = context.floor();
  return reduced(context, axes, command, context.quant(), [&](double scale, uint32_t length) {
    return std::ldexp(scale / context.quant().scale / (op == Op::kReduceMean ? length : 1),
                      (sums ? wire::ceil_log2(length) : 0) - Reduce::kResultBits);
  });
}

View lower_reduction(const LoweringContext& context) {
  Shape axes;
  for (const int64_t axis : context.integers(1)) axes.push_back(context.axis(axis));
  if (axes.empty() && context.attributes.integer("noop_with_empty_axes", 0) != 0) return context.input(0);
  return reduce(context, axes.empty() ? axes_between(0, context.value(0).shape.size()) : axes, context.node.op);
}

View lower_arg_extreme(const LoweringContext& context) {
  using wire::Reduce;
  const int64_t axis = context.axis(context.attributes.integer("axis", 0));
  if (const int64_t length = context.value(0).shape[axis]; length > Reduce::kMaxIndexed) {
    refuse("it chooses among {} values; the limit is {}", length, Reduce::kMaxIndexed);
  }
  Reduce command{};
  command.operation =
      context.attributes.integer("select_last_index", 0) != 0 ? Reduce::kLastIndex : Reduce::kFirstIndex;
  command.least = context.node.op == Op::kArgMin;
  return reduced(context, {axis}, command, kIntegerQuant, [](double, uint32_t) { return 1; });
}

}  // namespace hexane::hvx
