// Gathers and scatters.
#include "compiler/engines/hvx/lowering/indexing.h"

#include "compiler/engines/hvx/lowering/integers.h"
#include "runtime/engines/hvx/arrangement.h"

namespace hexane::hvx {
namespace {

// The bytes from one element to the next along an axis, if those are always the same.
std::optional<uint32_t> byte_stride(const ProgramBuilder& builder, const View& view, size_t axis) {
  const auto axes = by_axis(view.strides, view.shape);
  if (builder.is_unplaced(view) || !axes || (*axes)[axis].size() > 1) return std::nullopt;
  if ((*axes)[axis].empty()) return 0;
  const Stride& stride = (*axes)[axis].front();
  const Storage& matrix = builder.storage(view);
  if (!matrix.zipped) return stride.row * matrix.pitch + stride.column;
  if (stride.row % wire::kPlaneChannels != 0) return std::nullopt;
  return stride.row / wire::kPlaneChannels * matrix.pitch + stride.column * wire::kPlaneChannels;
}

// How Gather and Scatter name a table, which stays where it lies if it can.
std::pair<wire::Integers, wire::Indexing> as_table(ProgramBuilder& builder, View view, size_t axis,
                                                   const IndexList& indices) {
  if (!byte_stride(builder, view, axis)) view = builder.arrange(view, flat_layout(view.shape));
  builder.keep_in_ddr(view);
  const wire::Layout around = split_at(view.shape, axis);
  if (around.pixels() * indices.count > wire::Indexing::kMaxElements)
    refuse("it moves over {} elements", wire::Indexing::kMaxElements);
  std::vector<uint32_t> bases(around.pixels());
  Cursor cursor(builder.result().arrangement(builder.sliced(view, axis, 0, 1), {}));
  for (uint32_t& base : bases) base = cursor.next();
  return {integers_in(builder, {view.storage, {}, {}, view.quant}),
          {.bases = builder.add_constant(bytes_of(bases)),
           .outer = around.outer,
           .count = static_cast<uint32_t>(indices.count),
           .inner = around.inner,
           .length = around.channels,
           .stride = byte_stride(builder, view, axis).value(),
           .table_vectors = builder.storage(view).byte_plane_size() / wire::kVectorBytes,
           .by_outer = indices.by_outer,
           .by_inner = indices.by_inner}};
}

// The node's constant indices, where each run of them addresses axes of these sizes, as indices into those flattened.
wire::Address constant_index_list(const LoweringContext& context, std::span<const int64_t> sizes) {
  const std::vector<int64_t> given = context.integers(1);
  std::vector<int32_t> list(given.size() / sizes.size());
  for (size_t i = 0; i < given.size(); ++i) {
    const int64_t size = sizes[i % sizes.size()];
    const std::optional<size_t> index = index_within(given[i], size);
    if (!index) refuse("its index {} is outside an axis of {}", given[i], size);
    list[i / sizes.size()] = static_cast<int32_t>(list[i / sizes.size()] * size + *index);
  }
  return context.builder.add_constant(bytes_of(list));
}

// Of a GatherElements or ScatterElements. Indices that are only broadcast along an axis's either side are listed once.
IndexList element_indices(const LoweringContext& context, size_t axis) {
  const int64_t length = context.value(0).shape[axis];
  const int64_t count = context.value(1).shape.at(axis);
  if (context.value(1).constant) return {constant_index_list(context, {&length, 1}), count, true, true};
  View indices = context.input(1);
  const auto axes = by_axis(indices.strides, indices.shape);
  const auto varies_over = [&](size_t begin, size_t end) {
    const auto repeats = [](const Strides& strides) { return std::ranges::all_of(strides, &Stride::repeats); };
    if (!axes || !std::ranges::all_of(std::span(*axes).subspan(begin, end - begin), repeats)) return true;
    for (size_t i = begin; i < end; ++i) indices = context.builder.sliced(indices, i, 0, 1);
    return false;
  };
  const bool by_outer = varies_over(0, axis);
  const bool by_inner = varies_over(axis + 1, indices.shape.size());
  return {index_list(context.builder, indices, length), count, by_outer, by_inner};
}

// The part of the data that such a node's indices have places for.
View covered(const LoweringContext& context, View data, size_t axis) {
  for (size_t i = 0; i < data.shape.size(); ++i) {
    if (i != axis) data = context.builder.sliced(data, i, 0, context.value(1).shape.at(i));
  }
  return data;
}

// For a GatherND or ScatterND: the data's shape as [batches, the indexed axes, the rest], and indices into the second.
std::pair<Shape, IndexList> coordinate_indices(const LoweringContext& context) {
  using wire::IntegerArithmetic;
  ProgramBuilder& builder = context.builder;
  const Shape& shape = context.value(0).shape;
  const int64_t first = context.attributes.integer("batch_dims", 0);
  const int64_t depth = context.value(1).shape.empty() ? 0 : context.value(1).shape.back();
  if (first < 0 || depth < 1 || first + depth > std::ssize(shape)) refuse("its indices do not suit its data's rank");
  const std::span sizes = std::span(shape).subspan(first, depth);
  const int64_t batches = size_of(std::span(shape).first(first));
  const int64_t points = size_of(context.value(1).shape) / depth;
  const Shape folded{batches, size_of(sizes), size_of(std::span(shape).subspan(first + depth))};
  if (context.value(1).constant) return {folded, {constant_index_list(context, sizes), points / batches, true}};

  const View coordinates = context.input(1).reshaped({points, depth});
  IntegerTerm flat = depth == 1 ? IntegerTerm(coordinates) : 0;
  for (int64_t i = 0; depth > 1 && i < depth; ++i) {
    const auto size = static_cast<int32_t>(sizes[i]);
    const View column = builder.sliced(coordinates, 1, i, 1);
    const View from_start = compute_integers(builder, IntegerArithmetic::kModulo, {column, size}, {column.shape});
    flat = i == 0
               ? from_start
               : compute_integers(builder, IntegerArithmetic::kMultiplyAdd, {flat, size, from_start}, {column.shape});
  }
  return {folded, {index_list(builder, std::get<View>(flat), folded[1]), points / batches, true}};
}

View gathered_data(const LoweringContext& context) {
  return context.value(0).constant ? context.input_as_output(0) : context.input(0);
}

// The steps in which a scatter adds floats: the finest in which no sum can overflow.
QuantParams summing_quant(const LoweringContext& context, int64_t count) {
  constexpr double kCoarsest = 0x1p-12;  // of the output's reach
  const auto reach = [](QuantParams quant) { return double{quant.scale} * quant.reach(); };
  const double step =
      std::ldexp(reach(context.input(0).quant) + static_cast<double>(count) * reach(context.input(2).quant), -29);
  if (step > kCoarsest * reach(context.quant())) refuse("it may add too many values in one place for 32 bits");
  return {static_cast<float>(step), 0, kWordQuant.bytes};
}

// A copy in a storage of its own, which may be changed in place.
View flat_copy(ProgramBuilder& builder, const View& view) {
  const MatrixLayout flat = flat_layout(view.shape);
  const wire::Integers from = integers_in(builder, builder.arrange(view, flat));
  const View result = builder.allocate(view.shape, flat, view.quant);
  const wire::Integers to = integers_in(builder, result);
  uint32_t runs = std::min(flat.vectors(), 4 * wire::kMaxThreads);  // for threads to share
  while (flat.vectors() % runs != 0) --runs;
  const uint32_t run = to.pitch / runs;
  builder.emit(wire::Copy{
      from.start, to.start, run, 0, {{{runs, run, run}, {to.byte_planes, from.plane_pitch, to.plane_pitch}}}});
  return result;
}

}  // namespace

// Lookup copies whole vectors, but needs the axis over the rows. That move pays only if much of the tensor is picked.
View gathered(ProgramBuilder& builder, const View& view, size_t axis, const IndexList& indices) {
  constexpr int64_t kLeastRow = 32;
  constexpr int64_t kMostLeftOut = 16;  // rows, for each that is picked
  const wire::Layout around = split_at(view.shape, axis);
  const bool has_rows = (!indices.by_outer || around.outer == 1) && (!indices.by_inner || around.inner == 1);
  const bool is_ready = builder.is_unplaced(view) || builder.own_layout(view) == rows_layout(view.shape, axis);
  if (has_rows && around.pixels() >= kLeastRow && (is_ready || around.channels <= kMostLeftOut * indices.count))
    return emit_lookup(builder, view, axis, indices.start, indices.count);

  const auto [table, indexing] = as_table(builder, view, axis, indices);
  Shape shape = view.shape;
  shape[axis] = indices.count;
  View result = builder.allocate(shape, flat_layout(shape), view.quant, /*in_ddr=*/true);
  result.saturated = view.saturated;
  builder.emit(wire::Gather{table, integers_in(builder, result), indices.start, indexing});
  return result;
}

View lower_computed_gather(const LoweringContext& context) {
  const size_t axis = context.axis(context.attributes.integer("axis", 0));
  const View data = gathered_data(context);
  const View indices = context.input(1);
  return gathered(context.builder, data, axis,
                  IndexList{index_list(context.builder, indices, data.shape[axis]), size_of(indices.shape)});
}

View lower_gather_elements(const LoweringContext& context) {
  const size_t axis = context.axis(context.attributes.integer("axis", 0));
  const View data = covered(context, gathered_data(context), axis);
  return gathered(context.builder, data, axis, element_indices(context, axis));
}

View lower_gather_nd(const LoweringContext& context) {
  const auto [shape, indices] = coordinate_indices(context);
  return gathered(context.builder, gathered_data(context).reshaped(shape), 1, indices);
}

View lower_scatter(const LoweringContext& context) {
  using wire::Scatter;
  ProgramBuilder& builder = context.builder;
  static const std::map<std::string, Scatter::Reduction> reductions = {
      {"none", Scatter::kReplace}, {"add", Scatter::kAdd}, {"max", Scatter::kLarger}, {"min", Scatter::kSmaller}};
  const std::string name = context.attributes.text("reduction", "none");
  if (!reductions.contains(name)) refuse("its reduction is '{}'", name);
  const Scatter::Reduction reduction = reductions.at(name);
  const bool has_integers = is_index_type(context.value(0).type);
  if (!has_integers && (reduction != Scatter::kReplace || context.value(0).type != DataType::kBool))
    context.require_float("scatters");
  const bool saturates = has_integers && (context.input(0).saturated || context.input(2).saturated ||
                                          !context.integer_ranges[context.node.outputs[0]].fits_word());
  if (saturates && reduction != Scatter::kReplace) refuse("its result may not fit 32 bits");

  const bool by_elements = context.node.op == Op::kScatterElements;
  const size_t axis = by_elements ? context.axis(context.attributes.integer("axis", 0)) : 1;
  const auto [shape, indices] =
      by_elements ? std::pair(context.value(0).shape, element_indices(context, axis)) : coordinate_indices(context);
  const auto held = [&, count = indices.count](size_t position) {
    if (reduction != Scatter::kAdd || has_integers) return context.input_as_output(position);
    return requantised(builder, context.input(position), summing_quant(context, count));
  };
  const View updates = builder.arrange(held(2), flat_layout(context.value(2).shape));
  builder.keep_in_ddr(updates);
  View result = flat_copy(builder, held(0)).reshaped(shape);
  const auto [table, indexing] =
      as_table(builder, by_elements ? covered(context, result, axis) : result, axis, indices);
  if (size_of(updates.shape) != indexing.outer * indices.count * indexing.inner)
    refuse("its updates do not have the shape of its indices");
  builder.emit(Scatter{integers_in(builder, updates), table, indices.start, indexing, reduction});
  result.saturated = saturates;
  return result;
}

}  // namespace hexane::hvx
