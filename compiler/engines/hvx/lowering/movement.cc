// Ops that only rearrange values. Most are just another view.
#include <numeric>

#include "compiler/engines/hvx/lowering/context.h"

namespace hexane::hvx {
namespace {

View looked_up(Builder& builder, const View& view, size_t axis, wire::Address indices, int64_t count) {
  const Form form = rows_form(view.shape, axis);
  const wire::Operand input = builder.operand(builder.arrange(view, form));
  Shape shape = view.shape;
  shape[axis] = count;
  View result = builder.allocate(shape, rows_form(shape, axis), view.grid);
  result.saturated = view.saturated;
  builder.emit(wire::Lookup{input, builder.operand(result), indices, form.lines(), static_cast<uint32_t>(count),
                            form.vectors()});
  return result;
}

std::vector<int32_t> indices_of(int64_t count, auto index_at) {
  std::vector<int32_t> indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = static_cast<int32_t>(index_at(i));
  return indices;
}

// The given axes, or else the first `count`.
Shape axes_or_first(const Shape& axes, size_t count) { return axes.empty() ? axes_between(0, count) : axes; }

View padded_by_constant(const Site& site, const View& view, size_t axis, int64_t before, int64_t after) {
  site.require_float("pads");
  const float value = site.has(2) ? site.reals(2).at(0) : 0;
  const auto fill = [&](int64_t size) {
    Shape shape = view.shape;
    shape[axis] = size;
    return site.builder.filled(shape, value, view.grid);
  };
  std::vector<View> parts{view};
  if (before > 0) parts.insert(parts.begin(), fill(before));
  if (after > 0) parts.push_back(fill(after));
  return site.builder.joined(parts, axis);
}

// The index that padding outside an axis takes its value from.
int64_t mirrored(const std::string& mode, int64_t index, int64_t size) {
  const auto modulo = [&](int64_t period) { return (index % period + period) % period; };
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(index, 0, size - 1);
  if (mode == "wrap") return modulo(size);
  if (mode != "reflect") refuse("its mode is '{}'", mode);
  return size - 1 - std::abs(modulo(2 * size - 2) - (size - 1));
}

}  // namespace

Form rows_form(const Shape& shape, size_t axis) {
  std::string roles(shape.size(), 'p');
  roles[axis] = 'c';
  return form_of(shape, roles, false);
}

View taken(Builder& builder, const View& view, size_t axis, const std::vector<int32_t>& indices) {
  if (std::ranges::adjacent_find(indices, [](int32_t a, int32_t b) { return b != a + 1; }) == indices.end()) {
    return builder.sliced(view, axis, indices.at(0), std::ssize(indices));
  }
  return looked_up(builder, view, axis, builder.add_constant(bytes_of(indices)), std::ssize(indices));
}

View lower_transpose(const Site& site) {
  const View input = site.input(0);
  std::vector<int64_t> order = site.attributes.integers("perm");
  if (order.empty()) std::ranges::reverse(order = axes_between(0, input.shape.size()));
  return site.builder.transposed(input, order);
}

View lower_concat(const Site& site) {
  const int64_t rank = std::ssize(site.output().shape);
  std::vector<View> parts;
  for (size_t i = 0; i < site.node.inputs.size(); ++i) {
    if (site.has(i)) parts.push_back(site.input_as_output(i));
  }
  return site.builder.joined(parts, (site.attributes.integer("axis", 0) + rank) % rank);
}

// Without sizes, the parts are equal but for a shorter last one.
View lower_split(const Site& site) {
  const size_t axis = site.axis(site.attributes.integer("axis", 0));
  const int64_t whole = site.value(0).shape[axis];
  const int64_t size = site.output().shape[axis];
  const std::vector<int64_t> sizes = site.integers(1);
  const int64_t parts = site.attributes.integer("num_outputs", whole / size);
  const int64_t start = sizes.empty()
                            ? wire::ceil_div(whole, parts) * static_cast<int64_t>(site.output_position)
                            : std::accumulate(sizes.begin(), sizes.begin() + site.output_position, int64_t{0});
  return site.builder.sliced(site.input(0), axis, start, size);
}

View lower_slice(const Site& site) {
  const std::vector<int64_t> starts = site.integers(1);
  const std::vector<int64_t> axes = axes_or_first(site.integers(3), starts.size());
  const std::vector<int64_t> steps = site.integers(4);
  View view = site.input(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = site.axis(axes[i]);
    const int64_t size = view.shape[axis];
    const int64_t start = std::clamp<int64_t>(starts.at(i) < 0 ? starts[i] + size : starts[i], 0, size - 1);
    const int64_t step = steps.empty() ? 1 : steps.at(i);
    view = taken(site.builder, view, axis,
                 indices_of(site.output().shape[axis], [&](int64_t n) { return start + n * step; }));
  }
  return view;
}

// Negative pads crop, and do so first.
View lower_pad(const Site& site) {
  const std::vector<int64_t> pads = site.integers(1);
  const std::vector<int64_t> axes = axes_or_first(site.integers(3), pads.size() / 2);
  const std::string mode = site.attributes.text("mode", "constant");
  View view = site.input_as_output(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = site.axis(axes[i]);
    const int64_t before = std::max<int64_t>(pads.at(i), 0);
    const int64_t after = std::max<int64_t>(pads.at(axes.size() + i), 0);
    const int64_t size = site.output().shape[axis] - before - after;
    view = site.builder.sliced(view, axis, before - pads[i], size);
    view = mode == "constant"
               ? padded_by_constant(site, view, axis, before, after)
               : taken(site.builder, view, axis,
                       indices_of(before + size + after, [&](int64_t n) { return mirrored(mode, n - before, size); }));
  }
  return view;
}

View lower_gather(const Site& site) {
  const size_t axis = site.axis(site.attributes.integer("axis", 0));
  const View data = site.value(0).constant ? site.input_as_output(0) : site.input(0);
  const int64_t size = data.shape[axis];
  if (!site.value(1).constant) {
    const View indices = site.input(1);
    return looked_up(site.builder, data, axis, site.builder.indices(indices, size), size_of(indices.shape));
  }
  const std::vector<int64_t> given = site.integers(1);
  const auto index_at = [&](int64_t n) {
    if (given[n] < -size || given[n] >= size) refuse("its index {} is outside an axis of {}", given[n], size);
    return (given[n] + size) % size;
  };
  return taken(site.builder, data, axis, indices_of(std::ssize(given), index_at));
}

View lower_expand(const Site& site) { return site.builder.broadcast(site.input(0), site.output().shape); }

View lower_tile(const Site& site) {
  const View input = site.input(0);
  Shape once;
  Shape repeated;
  for (size_t axis = 0; axis < input.shape.size(); ++axis) {
    once.insert(once.end(), {1, input.shape[axis]});
    repeated.insert(repeated.end(), {site.output().shape[axis] / input.shape[axis], input.shape[axis]});
  }
  return site.builder.broadcast(input.reshaped(once), repeated);
}

View lower_depth_to_space(const Site& site) {
  const View input = site.input(0);
  const Shape& from = input.shape;
  const int64_t block = site.attributes.integer("blocksize", 1);
  const int64_t channels = site.output().shape[1];
  const bool depth_first = site.attributes.text("mode", "DCR") == "DCR";
  const View blocks = input.reshaped(depth_first ? Shape{from[0], block, block, channels, from[2], from[3]}
                                                 : Shape{from[0], channels, block, block, from[2], from[3]});
  return site.builder.transposed(blocks, depth_first ? Shape{0, 3, 4, 1, 5, 2} : Shape{0, 1, 4, 2, 5, 3});
}

View lower_space_to_depth(const Site& site) {
  const View input = site.input(0);
  const Shape& to = site.output().shape;
  const int64_t block = site.attributes.integer("blocksize", 1);
  const View blocks = input.reshaped({to[0], input.shape[1], to[2], block, to[3], block});
  return site.builder.transposed(
      blocks, site.attributes.text("mode", "DCR") == "DCR" ? Shape{0, 3, 5, 1, 2, 4} : Shape{0, 1, 3, 5, 2, 4});
}

}  // namespace hexane::hvx
