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
Grouped group_along(Builder& builder, const View& view, const Shape& axes) {
  std::string roles(view.shape.size(), 'p');
  int64_t length = 1;
  for (const int64_t axis : axes) {
    if (std::exchange(roles[axis], 'c') == 'p') length *= view.shape[axis];
  }
  for (std::string other = roles; other.find('p') != other.npos;) {
    other[other.find('p')] = 'g';
    if (builder.form(view) == form_of(view.shape, other, true)) roles = other;
  }
  const Form form = form_of(view.shape, roles, true);
  const wire::Groups groups{static_cast<uint32_t>(size_of(view.shape) / length / form.columns()),
                            static_cast<uint32_t>(length), form.vectors()};
  return {roles, builder.operand(builder.arrange(view, form)), groups};
}

View reduced(const Site& site, const Shape& axes, wire::Reduce command, Grid grid, auto factor) {
  const View input = site.input(0);
  site.require_float("reduces");
  const Grouped grouped = group_along(site.builder, input, axes);
  Shape shape = input.shape;
  for (const int64_t axis : axes) shape[axis] = 1;
  const View result = site.builder.allocate(shape, form_of(shape, grouped.roles, true), grid);
  command.input = grouped.input;
  command.output = site.builder.operand(result);
  command.groups = grouped.groups;
  command.factor = to_factor(factor(input.grid.scale, grouped.groups.length));
  site.builder.emit(command);
  return result;
}

// The normalised input, in 16 bits that span `reach` standard deviations either side of zero.
View normalised(Builder& builder, const View& input, size_t first_axis, bool centres, double epsilon, double reach) {
  using wire::Normalise;
  constexpr uint32_t kMaxLength = 1 << 24;  // the kernel's sums are exact up to here
  const double root_epsilon = std::ldexp(std::sqrt(epsilon) / input.grid.scale, Normalise::kStepBits);
  if (!(root_epsilon < 1 << 29)) refuse("its epsilon outweighs its whole input");
  const Grouped grouped = group_along(builder, input, axes_between(first_axis, input.shape.size()));
  const uint32_t length = grouped.groups.length;
  if (length > kMaxLength) refuse("it normalises {} values at once; the limit is {}", length, kMaxLength);
  const Grid grid{static_cast<float>(reach / INT16_MAX), 1 << 15, 2};

  const View result = builder.allocate(input.shape, form_of(input.shape, grouped.roles, true), grid);
  builder.emit(
      Normalise{.input = grouped.input,
                .output = builder.operand(result),
                .groups = grouped.groups,
                .centres = centres,
                .inverse_length = static_cast<int32_t>((uint64_t{1} << (30 + wire::ceil_log2(length))) / length),
                .root_epsilon = static_cast<int32_t>(std::lround(root_epsilon)),
                .factor = to_factor(std::ldexp(1 / grid.scale, -Normalise::kResultBits))});
  return result;
}

// The standard deviations beyond which a norm's output saturates in every channel.
double felt_deviations(const Site& site) {
  const Tensor* gains = floats_of(site.graph, *site.node.input(1));
  const Tensor* offsets = site.has(2) ? floats_of(site.graph, *site.node.input(2)) : nullptr;
  if (gains == nullptr || (site.has(2) && offsets == nullptr)) return INFINITY;
  double least_gain = INFINITY;
  for (const float gain : gains->values<float>()) {
    if (gain != 0) least_gain = std::min<double>(least_gain, std::abs(gain));
  }
  double largest_offset = 0;
  if (offsets != nullptr) {
    for (const float offset : offsets->values<float>())
      largest_offset = std::max<double>(largest_offset, std::abs(offset));
  }
  return (site.grid().reach() * double{site.grid().scale} + largest_offset) / least_gain;
}

// No normalised value exceeds the root of the length. For a long row, 16 bits over all of that would be coarse, so what
// lies beyond 256 deviations is a second term, which is exactly zero for the other values.
View apply_gains(const Site& site, int64_t length, const std::function<View(double)>& normalised_within,
                 const View& gain, const std::optional<View>& offset) {
  constexpr double kUsualReach = 256;
  Builder& builder = site.builder;
  const double root = std::sqrt(static_cast<double>(length));
  const View usual = normalised_within(std::min(root, kUsualReach));
  View result = multiply_add(builder, usual, gain, offset, site.grid());
  const double reach = std::min(root, felt_deviations(site));
  if (reach <= kUsualReach) return result;

  const View whole = normalised_within(std::exp2(std::ceil(std::log2(reach))));
  const View minus_one = builder.filled({1}, -1, {0x1p-15F, 1 << 15, 2});
  const View excess = multiply_add(builder, regridded(builder, whole, usual.grid), minus_one, whole, whole.grid);
  return multiply_add(builder, excess, gain, result, site.grid());
}

}  // namespace

View lower_softmax(const Site& site) {
  using wire::Softmax;
  Builder& builder = site.builder;
  const View input = site.input(0);
  const Grouped grouped = group_along(builder, input, Shape(1, softmax_axis(site.graph, site.node)));

  const Form form = form_of(input.shape, grouped.roles, true);
  const View result = builder.allocate(input.shape, form, site.grid());
  wire::Operand scratch =
      builder.operand(result.grid.bytes > 1 ? result : builder.allocate(input.shape, form, kIntegerGrid));
  scratch.zero_point = 0;
  builder.emit(Softmax{.input = grouped.input,
                       .scratch = scratch,
                       .output = builder.operand(result),
                       .groups = grouped.groups,
                       .rate = to_factor(std::ldexp(input.grid.scale * std::numbers::log2e, Softmax::kRateBits)),
                       .factor = to_factor(std::ldexp(1.0 / result.grid.scale, -Softmax::kResultBits))});
  return result;
}

View lower_norm(const Site& site) {
  if (site.output_position != 0) refuse("its mean or deviation is used");
  Builder& builder = site.builder;
  const double epsilon = site.attributes.real("epsilon", 1e-5F);
  const View input = site.input(0);
  const View gain = site.input(1);
  std::optional<View> offset = site.has(2) ? std::optional(site.input(2)) : std::nullopt;
  if (site.node.is(Trait::kRowNorm)) {
    const size_t axis = site.axis(site.attributes.integer("axis", -1));
    const auto within_rows = [&](double reach) {
      return normalised(builder, input, axis, site.node.op == Op::kLayerNormalization, epsilon, reach);
    };
    return apply_gains(site, size_of(std::span(input.shape).subspan(axis)), within_rows, gain, offset);
  }

  // Opset 18 has a gain for each group, and later ones for each channel. They are applied with the channels as planes.
  const int64_t batch = input.shape.at(0);
  const int64_t groups = site.attributes.integer("num_groups", input.shape.at(1));
  const int64_t gains = size_of(gain.shape);
  const int64_t image = size_of(input.shape) / batch;
  if (groups < 1 || image % groups != 0) refuse("its {} groups do not divide its channels", groups);
  const auto within_groups = [&](double reach) {
    const View normal = normalised(builder, input.reshaped({batch, groups, image / groups}), 2, true, epsilon, reach);
    return builder.arrange(normal.reshaped(input.shape), image_form(input.shape))
        .reshaped({batch, gains, image / gains});
  };
  if (offset) offset = offset->reshaped({gains, 1});
  return apply_gains(site, image / groups, within_groups, gain.reshaped({gains, 1}), offset);
}

View reduce(const Site& site, const Shape& axes, Op op) {
  using wire::Reduce;
  const bool sums = op == Op::kReduceSum || op == Op::kReduceMean;
  Reduce command{};
  command.operation = sums ? Reduce::kSum : Reduce::kExtreme;
  command.least = op == Op::kReduceMin;
  command.floor = site.floor();
  return reduced(site, axes, command, site.grid(), [&](double scale, uint32_t length) {
    return std::ldexp(scale / site.grid().scale / (op == Op::kReduceMean ? length : 1),
                      (sums ? wire::ceil_log2(length) : 0) - Reduce::kResultBits);
  });
}

View lower_reduction(const Site& site) {
  Shape axes;
  for (const int64_t axis : site.integers(1)) axes.push_back(site.axis(axis));
  if (axes.empty() && site.attributes.integer("noop_with_empty_axes", 0) != 0) return site.input(0);
  return reduce(site, axes.empty() ? axes_between(0, site.value(0).shape.size()) : axes, site.node.op);
}

View lower_arg_extreme(const Site& site) {
  using wire::Reduce;
  const int64_t axis = site.axis(site.attributes.integer("axis", 0));
  if (const int64_t length = site.value(0).shape[axis]; length > Reduce::kMaxIndexed) {
    refuse("it chooses among {} values; the limit is {}", length, Reduce::kMaxIndexed);
  }
  Reduce command{};
  command.operation = site.attributes.integer("select_last_index", 0) != 0 ? Reduce::kLastIndex : Reduce::kFirstIndex;
  command.least = site.node.op == Op::kArgMin;
  return reduced(site, {axis}, command, kIntegerGrid, [](double, uint32_t) { return 1; });
}

}  // namespace hexane::hvx
