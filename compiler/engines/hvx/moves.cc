// The commands that move a tensor from one view to another. Whole planes are copied as they are. Anything else is
// unzipped first, since in plain rows every element's address is a sum of strides. A Permute takes the place of all
// that where it costs less.
#include <algorithm>
#include <bit>

#include "compiler/engines/hvx/builder.h"
#include "compiler/engines/hvx/permutation.h"
#include "compiler/ir/unsupported.h"

namespace hexane::hvx {
namespace {

using wire::kPlaneChannels;
using wire::Loop;
using Nest = std::vector<Loop>;

constexpr double kCommandPackets = 900;  // for all threads to start and finish one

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

// A Copy or a Transpose, between matrices that are both zipped or both plain.
struct PlainMove {
  PlainMove(const Storage& from, const Storage& to, const Pairs& strides) {
    nest = {{to.zipped ? kPlaneChannels : 1, 1, 1},
            {static_cast<uint32_t>(to.byte_planes), from.byte_plane_size(), to.byte_plane_size()}};
    for (const auto& [source, target] : strides) {
      const int64_t count =
          to.zipped && runs_over_channels(target) ? wire::ceil_div(target.size, kPlaneChannels) : target.size;
      nest.push_back({static_cast<uint32_t>(count), bytes_moved(source, from), bytes_moved(target, to)});
    }
    nest = ordered(nest);
    run = take(nest, [](const Loop& loop) { return loop.to == 1; });
    if (run.from > 1 || (run.count == 1 && std::ranges::count(nest, 1, &Loop::from) > 0))
      along = take(nest, [](const Loop& loop) { return loop.from == 1; });
  }

  // Roughly, as measured.
  double packets() const {
    double steps = 1;
    for (const Loop& loop : nest) steps *= loop.count;
    if (!along) return kCommandPackets + steps * (25 + 3.0 * run.count / wire::kVectorBytes);
    const auto tiles = [](uint32_t count) { return static_cast<double>(wire::ceil_div(count, wire::kVectorBytes)); };
    const bool is_one_run = std::has_single_bit(run.count) && along->to == run.count;
    const double bytes = static_cast<double>(run.count) * along->count;
    if (run.count > 32 && along->count > 16)
      return kCommandPackets + steps * tiles(run.count) * (1000 * tiles(along->count) + 8 * along->count);
    return kCommandPackets +
           steps * (120 * tiles(run.count) * tiles(along->count) + 16 * tiles(along->count) * run.count +
                    (is_one_run ? 0 : 14 * tiles(run.count) * along->count) + bytes / 8);
  }

  Nest nest;
  Loop run;                   // along the output's bytes
  std::optional<Loop> along;  // the input's, for a Transpose
};

Storage rezipped(const Storage& matrix) {
  return storage_for(layout_of({matrix.rows, matrix.columns}, "cp", !matrix.zipped), matrix.byte_planes);
}

double zip_packets(const Storage& matrix) {
  const Storage zipped = matrix.zipped ? matrix : rezipped(matrix);
  return zipped.byte_planes * (kCommandPackets + zipped.lines * (40 + 4.0 * zipped.pitch / wire::kVectorBytes));
}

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

bool ProgramBuilder::permute(const View& from, const View& to) {
  const Storage source = storage(from);
  const Storage target = storage(to);
  const Pairs strides = paired(from.strides, to.strides).value();
  // What it would cost otherwise.
  const bool in_planes = target.zipped && can_copy_planes(from, to);
  const bool unzips = source.zipped && !in_planes;
  const bool zips = target.zipped && !in_planes;
  const double packets =
      PlainMove(unzips ? rezipped(source) : source, zips ? rezipped(target) : target, strides).packets() +
      (unzips && !rezipped_.contains(from.storage) ? zip_packets(source) : 0) + (zips ? zip_packets(target) : 0);

  auto plans = plan_permutations({source, from.row, from.column}, {target, to.row, to.column}, strides, packets);
  for (Permutation& plan : plans ? std::span(*plans) : std::span<Permutation>()) {
    plan.command.input = address(from.storage, plan.command.input.offset);
    plan.command.output = address(to.storage, plan.command.output.offset);
    plan.command.table = add_constant(plan.table);
    emit_nested(*this, plan.command, plan.loops);
  }
  return plans.has_value();
}

void ProgramBuilder::copy(const View& view, const View& to) {
  const View from = with_zipping(view, storage(to).zipped);
  const PlainMove move(storage(from), storage(to), paired(from.strides, to.strides).value());
  const wire::Address input = operand(from).start;
  const wire::Address output = operand(to).start;
  const Loop& run = move.run;
  if (!move.along) return emit_nested(*this, wire::Copy{input, output, run.count, run.from == 0, {}}, move.nest);
  emit_nested(*this, wire::Transpose{input, output, run.count, move.along->count, run.from, move.along->to, {}},
              move.nest);
}

}  // namespace hexane::hvx
