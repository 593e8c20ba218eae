// The commands that move a tensor from one view to another. Whole planes are copied as they are. Anything else is
// unzipped first, since in plain rows every element's address is a sum of strides.
#include <algorithm>

#include "compiler/engines/hvx/builder.h"
#include "compiler/ir/unsupported.h"

namespace hexane::hvx {
namespace {

using wire::kPlaneChannels;
using wire::Loop;
using Nest = std::vector<Loop>;

// Sorts loops by their stride in the output, innermost first, and merges those that continue one another. A long run is
// not merged with the next, so that threads can share the runs.
Nest ordered(Nest nest) {
  constexpr uint32_t kLongRun = 1024;
  std::erase_if(nest, [](const Loop& loop) { return loop.count == 1; });
  std::ranges::stable_sort(nest, {}, &Loop::to);
  Nest merged;
  for (const Loop& loop : nest) {
    Loop* last = merged.empty() ? nullptr : &merged.back();
    if (last != nullptr && loop.from == last->from * last->count && loop.to == last->to * last->count &&
        (last->to != 1 || last->count < kLongRun)) {
      last->count *= loop.count;
    } else {
      merged.push_back(loop);
    }
  }
  return merged;
}

// Removes and returns the longest loop that passes the test, or else returns a loop of one iteration.
Loop take(Nest& nest, auto test) {
  const auto found = std::ranges::max_element(nest, {}, [&](const Loop& loop) { return test(loop) ? loop.count : 0; });
  if (found == nest.end() || !test(*found)) return {1, 1, 1};
  const Loop loop = *found;
  nest.erase(found);
  return loop;
}

// Loops that are nested deeper than a command allows are unrolled into further commands.
void emit_nested(ProgramBuilder& builder, auto command, Nest nest) {
  if (nest.size() <= wire::Loops::kDepth) {
    std::ranges::copy(nest, command.loops.levels);
    if (command.loops.steps() > wire::Loops::kMaxSteps)
      refuse("moving its data takes more than {} steps", wire::Loops::kMaxSteps);
    return builder.emit(command);
  }
  const auto shortest = std::ranges::min_element(nest, {}, &Loop::count);
  const Loop loop = *shortest;
  nest.erase(shortest);
  for (uint32_t step = 0; step < loop.count; ++step) {
    emit_nested(builder, command, nest);
    command.input.offset += loop.from;
    command.output.offset += loop.to;
  }
}

// A stride in bytes. In a zipped matrix, it must move by whole planes, or else over the channels in order.
uint32_t bytes_moved(const Stride& stride, const Storage& storage) {
  return storage.zipped ? wire::ceil_div(stride.row, kPlaneChannels) * storage.pitch + stride.column * kPlaneChannels
                        : stride.row * storage.pitch + stride.column;
}

bool runs_over_channels(const Stride& stride) { return stride.row == 1 && stride.column == 0; }

}  // namespace

View ProgramBuilder::with_zipping(const View& view, bool zipped) {
  const Storage source = storage(view);
  if (source.zipped == zipped) return view;
  if (!rezipped_.contains(view.storage)) {
    const Shape whole{source.rows, source.columns};
    const View from{view.storage, whole, {}, view.quant};
    const View to = allocate(whole, layout_of(whole, "cp", zipped), view.quant);
    for (int byte = 0; byte < source.byte_planes; ++byte) {
      emit(wire::Zip{planes(from, byte), planes(to, byte), static_cast<uint32_t>(source.rows),
                     layout_of(whole, "cp", true).vectors(), !zipped});
    }
    rezipped_.insert({{view.storage, to.storage}, {to.storage, view.storage}});
  }
  View result = view;
  result.storage = rezipped_.at(view.storage);
  return result;
}

// Copying planes also writes the channels that fill up the last plane, but these tests ensure that those are padding.
bool ProgramBuilder::can_copy_planes(const View& from, const View& to) const {
  const auto keeps_planes = [](const std::pair<Stride, Stride>& pair) {
    const auto& [source, target] = pair;
    if (target.column == 1) return source == target;
    return (source.row | target.row) % kPlaneChannels == 0 ||
           (runs_over_channels(source) && runs_over_channels(target));
  };
  const std::optional<Pairs> pairs = paired(from.strides, to.strides);
  return storage(from).zipped && (from.row | to.row) % kPlaneChannels == 0 && pairs &&
         std::ranges::all_of(*pairs, keeps_planes);
}

void ProgramBuilder::copy(const View& view, const View& to) {
  const bool zipped = storage(to).zipped;
  const View from = with_zipping(view, zipped);
  const wire::Operand input = operand(from);
  const wire::Operand output = operand(to);

  Nest nest{{zipped ? kPlaneChannels : 1, 1, 1}, {output.byte_planes(), input.high, output.high}};
  const std::optional<Pairs> pairs = paired(from.strides, to.strides);
  for (const auto& [source, target] : pairs.value()) {
    const int64_t count =
        zipped && runs_over_channels(target) ? wire::ceil_div(target.size, kPlaneChannels) : target.size;
    nest.push_back(
        {static_cast<uint32_t>(count), bytes_moved(source, storage(from)), bytes_moved(target, storage(to))});
  }
  nest = ordered(nest);

  const Loop run = take(nest, [](const Loop& loop) { return loop.to == 1; });
  if (run.from <= 1 && (run.count > 1 || std::ranges::count(nest, 1, &Loop::from) == 0)) {
    return emit_nested(*this, wire::Copy{input.start, output.start, run.count, run.from == 0, {}}, nest);
  }
  const Loop along = take(nest, [](const Loop& loop) { return loop.from == 1; });
  emit_nested(*this, wire::Transpose{input.start, output.start, run.count, along.count, run.from, along.to, {}}, nest);
}

}  // namespace hexane::hvx
