#include "compiler/engines/hvx/builder.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "compiler/ir/unsupported.h"
#include "runtime/base/arrays.h"
#include "runtime/engines/hvx/arrangement.h"

namespace hexane::hvx {
namespace {

using wire::kPlaneChannels;
using wire::kVectorBytes;

Strides joined_up(const std::vector<Strides>& axes) {
  Strides all;
  for (const Strides& axis : axes) all.insert(all.end(), axis.begin(), axis.end());
  return simplified(all);
}

int stored(double value, QuantParams quant) {
  if (quant.bytes == kWordQuant.bytes)
    return static_cast<int>(std::clamp<double>(std::rint(value / quant.scale), INT32_MIN, INT32_MAX));
  return std::min<int>(quantise_to<uint16_t>(static_cast<float>(value), quant.scale, quant.zero_point),
                       quant.largest());
}

uint64_t pitch_of(const MatrixLayout& layout) {
  return layout.tight ? (layout.zipped ? kPlaneChannels : 1) : uint64_t{layout.vectors()} * kVectorBytes;
}

}  // namespace

Storage storage_for(const MatrixLayout& layout, int byte_planes) {
  return {layout.zipped, layout.rows(), layout.columns(), layout.lines(), static_cast<uint32_t>(pitch_of(layout)),
          byte_planes};
}

index::ArrangementT Lowered::arrangement(const View& view, wire::Address start) const {
  const Storage& storage = storages[view.storage];
  index::ArrangementT result;
  result.buffer = start.buffer;
  result.offset = start.offset;
  result.pitch = storage.pitch;
  result.byte_plane_pitch = storage.byte_plane_size();
  result.zipped = storage.zipped;
  result.row = view.row;
  result.column = view.column;
  for (const Stride& stride : view.strides) result.strides.emplace_back(stride.size, stride.row, stride.column);
  return result;
}

View ProgramBuilder::unplaced(ValueId id, QuantParams quant) {
  result_.storages.push_back({.unplaced = id});
  const Shape& shape = graph_.values[id].shape;
  return {static_cast<StorageId>(result_.storages.size() - 1), shape, flat_layout(shape).strides, quant};
}

View ProgramBuilder::filled(const Shape& shape, float value, QuantParams quant) {
  const View one = allocate({}, {{}, true}, quant);
  std::vector<uint8_t> bytes(storage(one).bytes());
  for (size_t i = 0; i < bytes.size(); ++i) bytes[i] = stored(value, quant) >> 8 * (i / kVectorBytes);
  result_.storages[one.storage].address = constants_.add(bytes);
  return broadcast(one, shape);
}

View ProgramBuilder::allocate(const Shape& shape, const MatrixLayout& layout, QuantParams quant, bool in_ddr) {
  if (quant.bytes == 0)
    refuse("the hvx engine cannot hold one of its values, by its type or for want of a finite range");
  if (wire::product(layout.lines(), pitch_of(layout), quant.bytes) > wire::kMaxBufferBytes) {
    refuse("a tensor of {} would be over the DSP's limit of {}", to_string(shape), format_bytes(wire::kMaxBufferBytes));
  }
  result_.storages.emplace_back(storage_for(layout, quant.bytes)).in_ddr = in_ddr;
  return {static_cast<StorageId>(result_.storages.size() - 1), shape, layout.strides, quant};
}

std::pair<View, std::vector<Strides>> ProgramBuilder::with_axes(const View& view) {
  if (auto axes = by_axis(view.strides, view.shape)) return {view, std::move(*axes)};
  return with_axes(arrange(view, flat_layout(view.shape)));
}

View ProgramBuilder::transposed(const View& view, const std::vector<int64_t>& order) {
  auto [result, axes] = with_axes(view);
  std::vector<Strides> reordered;
  for (size_t i = 0; i < order.size(); ++i) {
    reordered.push_back(axes.at(order[i]));
    result.shape.at(i) = view.shape[order[i]];
  }
  result.strides = joined_up(reordered);
  return result;
}

View ProgramBuilder::broadcast(const View& view, const Shape& shape) {
  if (size_of(shape) == size_of(view.shape)) return view.reshaped(shape);
  auto [result, axes] = with_axes(view);
  axes.insert(axes.begin(), shape.size() - std::min(axes.size(), shape.size()), {});
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (axes[axis].empty()) axes[axis] = {{shape[axis]}};
  }
  result.shape = shape;
  result.strides = joined_up(axes);
  int64_t count = 1;
  for (const Stride& stride : result.strides) count *= stride.size;
  if (count != size_of(shape)) refuse("{} does not broadcast to {}", to_string(view.shape), to_string(shape));
  return result;
}

View ProgramBuilder::sliced(const View& view, size_t axis, int64_t start, int64_t size) {
  if (start < 0 || size < 1 || start + size > view.shape[axis])
    refuse("it takes nothing, or more than there is, of an axis");
  if (size == view.shape[axis]) return view;
  auto [result, axes] = with_axes(view);
  if (axes[axis].size() > 1) return sliced(arrange(view, flat_layout(view.shape)), axis, start, size);
  Stride& stride = axes[axis].front();
  result.row += start * stride.row;
  result.column += start * stride.column;
  result.shape[axis] = stride.size = size;
  result.strides = joined_up(axes);
  return result;
}

bool ProgramBuilder::is_aligned(const View& view, bool zipped) const {
  return !is_unplaced(view) &&
         (zipped ? view.row % kPlaneChannels == 0 && view.column % wire::kLanes == 0 : view.column % kVectorBytes == 0);
}

std::optional<MatrixLayout> ProgramBuilder::own_layout(const View& view) const {
  const MatrixLayout own{view.strides, storage(view).zipped};
  const bool usable = is_aligned(view, own.zipped) && std::ranges::none_of(view.strides, &Stride::repeats) &&
                      own.rows() * own.columns() <= kPlaneChannels * size_of(view.shape);
  return usable ? std::optional(own) : std::nullopt;
}

View ProgramBuilder::arrange(const View& view, const MatrixLayout& layout) {
  if (view.strides == layout.strides && is_aligned(view, layout.zipped)) return with_zipping(view, layout.zipped);
  const View key = view.reshaped({size_of(view.shape)});
  const std::tuple start(view.storage, view.row, view.column);
  for (auto [entry, end] = copies_.equal_range(start); entry != end; ++entry) {
    if (entry->second.source == key && entry->second.layout == layout) return entry->second.result.reshaped(view.shape);
  }
  View result = is_constant(view) ? place_constant(view, layout) : rearrange(view, {layout.strides, layout.zipped});
  result.saturated = view.saturated;
  copies_.emplace(start, Copy{key, layout, result});
  return result;
}

View ProgramBuilder::place_constant(const View& view, const MatrixLayout& layout) {
  const Value& value = graph_.values[*storage(view).unplaced];
  const bool has_words = view.quant.bytes == kWordQuant.bytes;
  const Tensor numbers = converted(*value.constant, has_words ? DataType::kFloat64 : DataType::kFloat32);
  const View result = allocate(view.shape, layout, view.quant);
  Storage& target = result_.storages[result.storage];

  std::vector<uint8_t> bytes(target.bytes());
  Cursor from(result_.arrangement(view, {}));
  Cursor to(result_.arrangement(result, {}));
  for (int64_t left = size_of(view.shape); left > 0; --left) {
    const uint64_t index = from.next();
    const int number = stored(has_words ? numbers.values<double>()[index] : numbers.values<float>()[index], view.quant);
    uint8_t* low = &bytes[to.next()];
    for (int byte = 0; byte < target.byte_planes; ++byte) low[byte * target.byte_plane_size()] = number >> 8 * byte;
  }
  target.address = constants_.add(bytes);
  return result;
}

// Has the host write an input straight into the layout. None unless the view has each element exactly once.
std::optional<View> ProgramBuilder::place_input(const View& view, const MatrixLayout& layout) {
  const ValueId id = *storage(view).unplaced;
  const Shape& shape = graph_.values[id].shape;
  std::optional<Pairs> pairs = paired(view.strides, layout.strides);
  if (!pairs) return std::nullopt;
  std::ranges::sort(*pairs, std::greater(), [](const auto& pair) { return pair.first.column; });
  Strides from;
  Strides to;
  for (const auto& [source, target] : *pairs) {
    from.push_back(source);
    to.push_back(target);
  }
  if (simplified(from) != flat_layout(shape).strides) return std::nullopt;

  View result = allocate(view.shape, layout, view.quant);
  result_.inputs.push_back({id, {result.storage, shape, simplified(to), view.quant}});
  return result;
}

View ProgramBuilder::rearrange(const View& view, const MatrixLayout& layout) {
  if (is_unplaced(view)) {
    if (const std::optional<View> placed = place_input(view, layout)) return *placed;
    const Shape& shape = graph_.values[*storage(view).unplaced].shape;
    View in_flat = view;
    in_flat.storage =
        arrange({view.storage, shape, flat_layout(shape).strides, view.quant}, flat_layout(shape)).storage;
    return arrange(in_flat, layout);
  }
  if (!paired(view.strides, layout.strides)) return arrange(arrange(view, flat_layout(view.shape)), layout);
  View result = allocate(view.shape, layout, view.quant);
  if (permute(view, result)) return result;
  const bool goes_plain = layout.zipped && !can_copy_planes(view, result);
  if (goes_plain) result_.storages[result.storage] = storage_for({layout.strides, false}, view.quant.bytes);
  copy(view, result);
  return with_zipping(result, layout.zipped);
}

std::string ProgramBuilder::roles_of(const View& view) const {
  const auto axes = by_axis(is_unplaced(view) ? default_layout(view.shape).strides : view.strides, view.shape);
  std::string roles(view.shape.size(), 'p');
  if (!axes) return roles;
  // An axis that runs over both channels and pixels, as a detector's anchors do, takes the role that is left.
  const auto is_rows = [](const Strides& axis) { return !axis.empty() && std::ranges::all_of(axis, &Stride::row); };
  const bool has_rows = std::ranges::any_of(*axes, is_rows);
  for (size_t axis = 0; axis < roles.size(); ++axis) {
    if (has_rows ? is_rows((*axes)[axis]) : std::ranges::any_of((*axes)[axis], &Stride::row)) roles[axis] = 'c';
  }
  return roles;
}

// The result is laid out like the largest part, preferring one whose layout a kernel can use.
View ProgramBuilder::joined(const std::vector<View>& parts, size_t axis) {
  if (parts.size() == 1) return parts.front();
  const View& model = *std::ranges::max_element(
      parts, {}, [&](const View& part) { return std::pair(own_layout(part).has_value(), size_of(part.shape)); });
  const std::string roles = roles_of(model);
  const bool model_is_zipped = is_unplaced(model) ? default_layout(model.shape).zipped : storage(model).zipped;
  Shape shape = model.shape;
  shape[axis] = 0;
  for (const View& part : parts) shape[axis] += part.shape[axis];

  View result = {model.storage, shape, layout_of(shape, roles, false).strides, model.quant};
  std::vector<std::pair<View, View>> copies;
  bool zipped = true;
  int64_t start = 0;
  for (const View& part : parts) {
    const View slot = sliced(result, axis, std::exchange(start, start + part.shape[axis]), part.shape[axis]);
    const bool ready = !is_unplaced(part) && paired(part.strides, slot.strides) &&
                       std::ranges::none_of(part.strides, &Stride::repeats);
    copies.emplace_back(ready ? part : arrange(part, layout_of(part.shape, roles, model_is_zipped)), slot);
    zipped &= can_copy_planes(copies.back().first, slot);
  }

  result = allocate(shape, {result.strides, zipped}, model.quant);
  for (auto& [part, slot] : copies) {
    slot.storage = result.storage;
    if (!permute(part, slot)) copy(part, slot);
    result.saturated |= part.saturated;
  }
  return result;
}

View ProgramBuilder::old_state(ValueId id, QuantParams quant) {
  const Shape& shape = graph_.values[id].shape;
  const View view = allocate(shape, default_layout(shape), quant);
  if (uint64_t{result_.state_bytes} + storage(view).bytes() > wire::kMaxBufferBytes)
    fail("the state is over the DSP's limit of {}", format_bytes(wire::kMaxBufferBytes));
  result_.storages[view.storage].address = {wire::kOldState, result_.state_bytes};
  result_.state_bytes += storage(view).bytes();
  result_.inputs.push_back({id, view});
  return result_.views[id] = view;
}

// Its kernel writes it there, unless it is a part of something else or lies elsewhere already.
View ProgramBuilder::new_state(const View& view, const View& old) {
  const MatrixLayout layout = default_layout(old.shape);
  View result = arrange(view, layout);
  const auto is_input = [&](const HostInput& input) { return input.view.storage == result.storage; };
  const Storage& own = storage(result);
  if (own.address || own.pitch != storage(old).pitch || own.lines != storage(old).lines || result.row != 0 ||
      result.column != 0 || std::ranges::any_of(result_.inputs, is_input)) {
    const View source = std::exchange(result, allocate(old.shape, layout, old.quant));
    copy(source, result);
  }
  result_.storages[result.storage].address = {wire::kNewState, storage(old).address.value().offset};
  return result;
}

// Indices are a zipped row, whose four channels are the bytes of an int32.
std::optional<wire::Address> ProgramBuilder::indices(const View& view, int64_t limit) {
  View bytes = view;
  bytes.quant = kBoolQuant;
  const std::optional<View> placed = is_unplaced(view) && !is_constant(view)
                                         ? place_input(bytes, {flat_layout(view.shape).strides, true})
                                         : std::nullopt;
  if (!placed) return std::nullopt;
  result_.inputs.back().index_limit = limit;
  return operand(*placed).start;
}

wire::Address ProgramBuilder::address(StorageId id, uint32_t offset) const {
  const wire::Address start = result_.storages[id].address.value_or(wire::Address{kFirstStorage + id, 0});
  return {start.buffer, start.offset + offset};
}

wire::Operand ProgramBuilder::operand(const View& view) const {
  const Storage& matrix = storage(view);
  return {address(view.storage, Cursor(result_.arrangement(view, {})).next()), matrix.pitch,
          matrix.byte_planes > 1 ? matrix.byte_plane_size() : 0, static_cast<uint16_t>(view.quant.zero_point)};
}

wire::Planes ProgramBuilder::planes(const View& view, int byte) const {
  const wire::Operand lines = operand(view);
  return {{lines.start.buffer, lines.start.offset + byte * lines.high}, lines.pitch / kVectorBytes};
}

}  // namespace hexane::hvx
