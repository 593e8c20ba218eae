#include "compiler/engines/hvx/schedule.h"

#include <algorithm>
#include <numeric>

#include "compiler/engines/hvx/arena.h"
#include "runtime/base/error.h"

namespace hexane::hvx {
namespace {

using wire::Address;
using wire::kMaxBufferBytes;
using wire::kVectorBytes;
using wire::Planes;

// Gemm is fastest on bands that are a multiple of this.
constexpr uint32_t kTileVectors = 4;

Address advanced(Address address, uint32_t vectors) {
  return {address.buffer, address.offset + vectors * kVectorBytes};
}

// The part of a step that one command does.
struct Band {
  std::vector<Planes> inputs;
  Planes output;
  uint32_t planes;  // of the output
  uint32_t first_vector;
  uint32_t vectors;
};

template <typename Kernel>
wire::Command bind(Kernel kernel, const Band& band) {
  kernel.input = band.inputs[0];
  kernel.output = band.output;
  if constexpr (requires { kernel.vectors; }) kernel.vectors = band.vectors;
  if constexpr (requires { kernel.scales; }) kernel.scales = advanced(kernel.scales, band.first_vector);
  return wire::Command::from(kernel);
}

wire::Command bind(wire::Add kernel, const Band& band) {
  kernel.terms[0].start = band.inputs.front().start;
  kernel.terms[1].start = band.inputs.back().start;
  kernel.output = band.output.start;
  kernel.vectors = band.planes * band.vectors;
  return wire::Command::from(kernel);
}

wire::Command bind(wire::Relayout kernel, const Band& band) {
  kernel.input = band.inputs[0].start;
  kernel.output = band.output.start;
  return wire::Command::from(kernel);
}

bool only_copies(const wire::Patches& patches) {
  const auto copies = [](const wire::Axis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad == 0 && axis.input == axis.output;
  };
  return copies(patches.y) && copies(patches.x);
}

class Scheduler {
 public:
  Scheduler(const Graph& graph, const Lowered& lowered, uint32_t vtcm_bytes)
      : graph_(graph), steps_(lowered.steps), storages_(lowered.storages), vtcm_limit_(vtcm_bytes) {
    for (const ValueId id : graph.inputs) place_at_end(lowered.storage_of.at(id), wire::kInput, result_.input_bytes);
    for (const ValueId id : graph.outputs) place_at_end(lowered.storage_of.at(id), wire::kOutput, result_.output_bytes);
  }

  Schedule run() && {
    place_activations();
    for (size_t step = 0, node = 0; node < graph_.nodes.size(); ++node) {
      within(graph_.nodes[node].description(), [&] {
        for (; step < steps_.size() && steps_[step].node == node; ++step) emit(step);
      });
      result_.commands_end.push_back(result_.commands.size());
    }
    for (const Storage& storage : storages_) result_.addresses.push_back(*storage.address);
    result_.vtcm_bytes = vtcm_.size();
    result_.spill_bytes = spill_.size();
    return std::move(result_);
  }

 private:
  void place_at_end(StorageId id, wire::Buffer buffer, uint32_t& end) {
    Storage& storage = storages_[id];
    if (storage.address) return;
    if (end + storage.layout.bytes() > kMaxBufferBytes)
      fail("the inputs or outputs are over the DSP's limit of {}", format_bytes(kMaxBufferBytes));
    storage.address = {buffer, end};
    end += storage.layout.bytes();
  }

  Address spill(uint64_t bytes, Lifetime lifetime) {
    const std::optional<uint64_t> offset = spill_.allocate(bytes, lifetime, kMaxBufferBytes);
    if (!offset)
      fail("the spill-fill buffer would be over the DSP's limit of {}; use a smaller input",
           format_bytes(kMaxBufferBytes));
    return {wire::kSpill, static_cast<uint32_t>(*offset)};
  }

  // The largest go first: they fragment least, and spare the most DDR traffic.
  void place_activations() {
    std::vector<Lifetime> lifetimes(storages_.size());
    for (size_t step = 0; step < steps_.size(); ++step) {
      lifetimes[steps_[step].output] = {step, step};
      for (const StorageId id : steps_[step].inputs) lifetimes[id].last = step;
    }
    std::vector<StorageId> order(storages_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](StorageId id) { return storages_[id].layout.bytes(); });

    const uint32_t kept_for_bands = vtcm_limit_ / 8;
    for (const StorageId id : order) {
      Storage& storage = storages_[id];
      if (storage.address) continue;
      const std::optional<uint64_t> offset =
          vtcm_.allocate(storage.layout.bytes(), lifetimes[id], vtcm_limit_ - kept_for_bands);
      storage.address =
          offset ? Address{wire::kVtcm, static_cast<uint32_t>(*offset)} : spill(storage.layout.bytes(), lifetimes[id]);
    }
  }

  Planes planes_of(StorageId id) const { return {*storages_[id].address, storages_[id].layout.vectors()}; }

  void emit(size_t position) {
    const Step& step = steps_[position];
    const wire::Layout layout = storages_[step.output].layout;
    Band whole{{}, planes_of(step.output), layout.planes(), 0, layout.vectors()};
    for (const StorageId id : step.inputs) whole.inputs.push_back(planes_of(id));
    if (!step.patches) return push(step, whole);

    wire::Patches patches = *step.patches;
    const uint64_t column_bytes = wire::product(patches.planes, patches.y.kernel, patches.x.kernel, kVectorBytes);
    const uint64_t room = vtcm_.largest_gap(position, vtcm_limit_).size / column_bytes;
    if (only_copies(patches) && (whole.inputs[0].start.buffer == wire::kVtcm || room == 0)) return push(step, whole);

    uint32_t width = std::min<uint64_t>(whole.vectors, room > 0 ? room : kTileVectors);
    if (width < whole.vectors && width > kTileVectors) width -= width % kTileVectors;
    const Lifetime now{position, position};
    const Address panel =
        room > 0 ? Address{wire::kVtcm, static_cast<uint32_t>(*vtcm_.allocate(width * column_bytes, now, vtcm_limit_))}
                 : spill(width * column_bytes, now);
    patches.input = whole.inputs[0];
    for (uint32_t first = 0; first < whole.vectors; first += width) {
      patches.first_vector = first;
      patches.vectors = std::min(width, whole.vectors - first);
      patches.output = {panel, patches.vectors};
      result_.commands.push_back(wire::Command::from(patches));
      push(step, {{patches.output},
                  {advanced(whole.output.start, first), whole.output.pitch},
                  whole.planes,
                  first,
                  patches.vectors});
    }
  }

  void push(const Step& step, const Band& band) {
    result_.commands.push_back(std::visit([&](const auto& kernel) { return bind(kernel, band); }, step.kernel));
    if (result_.commands.size() > wire::kMaxCommands)
      fail("the program is over the limit of {} commands", wire::kMaxCommands);
  }

  const Graph& graph_;
  const std::vector<Step>& steps_;
  std::vector<Storage> storages_;
  uint32_t vtcm_limit_;
  Arena vtcm_{steps_.size()};
  Arena spill_{steps_.size()};
  Schedule result_;
};

}  // namespace

Schedule schedule(const Graph& graph, const Lowered& lowered, uint32_t vtcm_bytes) {
  return Scheduler(graph, lowered, vtcm_bytes).run();
}

}  // namespace hexane::hvx
