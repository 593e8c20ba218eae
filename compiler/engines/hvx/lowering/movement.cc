// Ops that only rearrange values. Most are just another view.
#include <numeric>

#include "compiler/engines/hvx/lowering/context.h"

namespace hexane::hvx {
namespace {

std::vector<int32_t> indices_of(int64_t count, auto index_at) {
  std::vector<int32_t> indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = static_cast<int32_t>(index_at(i));
  return indices;
}

// The given axes, or else the first `count`.
Shape axes_or_first(const Shape& axes, size_t count) { return axes.empty() ? axes_between(0, count) : axes; }

View padded_by_constant(const LoweringContext& context, const View& view, size_t axis, int64_t before, int64_t after) {
  context.require_float("pads");
  const float value = context.has(2) ? context.reals(2).at(0) : 0;
  const auto fill = [&](int64_t size) {
    Shape shape = view.shape;
    shape[axis] = size;
    return context.builder.filled(shape, value, view.quant);
  };
  std::vector<View> parts{view};
  if (before > 0) parts.insert(parts.begin(), fill(before));
  if (after > 0) parts.push_back(fill(after));
  return context.builder.joined(parts, axis);
}

// The index that padding outside an axis takes its value from.
int64_t padding_source(const std::string& mode, int64_t index, int64_t size) {
  const auto modulo = [&](int64_t period) { return (index % period + period) % period; };
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  if (mode == "wrap") return modulo(size);
  if (mode != "reflect") refuse("its mode is '{}'", mode);
  return size - 1 - std::abs(modulo(2 * size - 2) - (size - 1));
}

}  // namespace

MatrixLayout rows_layout(const Shape& shape, size_t axis) {
  std::string roles(shape.size(), 'p');
  roles[axis] = 'c';
  return layout_of(shape, roles, false);
}

View emit_lookup(ProgramBuilder& builder, const View& view, size_t axis, wire::Address indices, int64_t count) {
  const MatrixLayout layout = rows_layout(view.shape, axis);
  const wire::Operand input = builder.operand(builder.arrange(view, layout));
  Shape shape = view.shape;
  shape[axis] = count;
  View result = builder.allocate(shape, rows_layout(shape, axis), view.quant);
  result.saturated = view.saturated;
  wire::Lookup command{input,          builder.operand(result),      indices,
                       layout.lines(), static_cast<uint32_t>(count), layout.vectors()};
  // A command takes two byte planes.
  for (int byte = 0; byte < view.quant.bytes; byte += 2) {
    builder.emit(command);
    for (wire::Operand* side : {&command.input, &command.output}) side->start.offset += 2 * side->high;
  }
  return result;
}

View gathered(ProgramBuilder& builder, const View& view, size_t axis, const std::vector<int32_t>& indices) {
  if (std::ranges::adjacent_find(indices, [](int32_t a, int32_t b) { return b != a + 1; }) == indices.end()) {
    return builder.sliced(view, axis, indices.at(0), std::ssize(indices));
  }
  return emit_lookup(builder, view, axis, builder.add_constant(bytes_of(indices)), std::ssize(indices));
}

View lower_transpose(const LoweringContext& context) {
  const View input = context.input(0);
  std::vector<int64_t> order = context.attributes.integers("perm");
  if (order.empty()) std::ranges::reverse(order = axes_between(0, input.shape.size()));
  return context.builder.transposed(input, order);
}

View lower_concat(const LoweringContext& context) {
  const int64_t rank = std::ssize(context.output().shape);
  std::vector<View> parts;
  for (size_t i = 0; i < context.node.inputs.size(); ++i) {
    if (context.has(i)) parts.push_back(context.input_as_output(i));
  }
  return context.builder.joined(parts, (context.attributes.integer("axis", 0) + rank) % rank);
}

// Without sizes, the parts are equal but for a shorter last one.
View lower_split(const LoweringContext& context) {
  const size_t axis = context.axis(context.attributes.integer("axis", 0));
  const int64_t whole = context.value(0).shape[axis];
  const int64_t size = context.output().shape[axis];
  const std::vector<int64_t> sizes = context.integers(1);
  const int64_t parts = context.attributes.integer("num_outputs", whole / size);
  const int64_t start = sizes.empty()
                            ? wire::ceil_div(whole, parts) * static_cast<int64_t>(context.output_position)
                            : std::accumulate(sizes.begin(), sizes.begin() + context.output_position, int64_t{0});
  return context.builder.sliced(context.input(0), axis, start, size);
}

View lower_slice(const LoweringContext& context) {
  const std::vector<int64_t> starts = context.integers(1);
  const std::vector<int64_t> axes = axes_or_first(context.integers(3), starts.size());
  const std::vector<int64_t> steps = context.integers(4);
  View view = context.input(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = context.axis(axes[i]);
    const int64_t size = view.shape[axis];
    const int64_t start = std::clamp<int64_t>(starts.at(i) < 0 ? starts[i] + size : starts[i], 0, size - 1);
    const int64_t step = steps.empty() ? 1 : steps.at(i);
    view = gathered(context.builder, view, axis,
                    indices_of(context.output().shape[axis], [&](int64_t n) { return start + n * step; }));
  }
  return view;
}

// Negative pads crop, and do so first.
View lower_pad(const LoweringContext& context) {
  const std::vector<int64_t> pads = context.integers(1);
  const std::vector<int64_t> axes = axes_or_first(context.integers(3), pads.size() / 2);
  const std::string mode = context.attributes.text("mode", "constant");
  View view = context.input_as_output(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = context.axis(axes[i]);
    const int64_t before = std::max<int64_t>(pads.at(i), 0);
    const int64_t after = std::max<int64_t>(pads.at(axes.size() + i), 0);
    const int64_t size = context.output().shape[axis] - before - after;
    view = context.builder.sliced(view, axis, before - pads[i], size);
    view = mode == "constant" ? padded_by_constant(context, view, axis, before, after)
                              : gathered(context.builder, view, axis, indices_of(before + size + after, [&](int64_t n) {
                                           return padding_source(mode, n - before, size);
                                         }));
  }
  return view;
}

View lower_gather(const LoweringContext& context) {
  if (!context.value(1).constant) return lower_computed_gather(context);
  const size_t axis = context.axis(context.attributes.integer("axis", 0));
  const View data = context.value(0).constant ? context.input_as_output(0) : context.input(0);
  const int64_t size = data.shape[axis];
  const std::vector<int64_t> given = context.integers(1);
  const auto index_at = [&](int64_t n) {
    if (given[n] < -size || given[n] >= size) refuse("its index {} is outside an axis of {}", given[n], size);
    return (given[n] + size) % size;
  };
  return gathered(context.builder, data, axis, indices_of(std::ssize(given), index_at));
}

View lower_expand(const LoweringContext& context) {
  return context.builder.broadcast(context.input(0), context.output().shape);
}

View lower_tile(const LoweringContext& context) {
  const View input = context.input(0);
  Shape once;
  Shape repeated;
  for (size_t axis = 0; axis < input.shape.size(); ++axis) {
    once.insert(once.end(), {1, input.shape[axis]});
    repeated.insert(repeated.end(), {context.output().shape[axis] / input.shape[axis], input.shape[axis]});
  }
  return context.builder.broadcast(input.reshaped(once), repeated);
}

View lower_depth_to_space(const LoweringContext& context) {
  const View input = context.input(0);
  const Shape& from = input.shape;
  const int64_t block = context.attributes.integer("blocksize", 1);
  const int64_t channels = context.output().shape[1];
  const bool depth_first = context.attributes.text("mode", "DCR") == "DCR";
  const View blocks = input.reshaped(depth_first ? Shape{from[0], block, block, channels, from[2], from[3]}
                                                 : Shape{from[0], channels, block, block, from[2], from[3]});
  return context.builder.transposed(blocks, depth_first ? Shape{0, 3, 4, 1, 5, 2} : Shape{0, 1, 4, 2, 5, 3});
}

View lower_space_to_depth(const LoweringContext& context) {
  const View input = context.input(0);
  const Shape& to = context.output().shape;
  const int64_t block = context.attributes.integer("blocksize", 1);
  const View blocks = input.reshaped({to[0], input.shape[1], to[2], block, to[3], block});
  return context.builder.transposed(
      blocks, context.attributes.text("mode", "DCR") == "DCR" ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4});
}

}  // namespace hexane::hvx
