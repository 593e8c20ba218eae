#include "compiler/engines/hvx/schedule.h"

#include <algorithm>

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

Address& start_of(Address& address) { return address; }
Address& start_of(auto& located) { return located.start; }

void edit(wire::Command& command, auto change) {
  command.visit([&](auto kind) {
    change(kind);
    command = wire::Command::from(kind);
  });
}

// Calls `visit` with each address in a kernel call that may name a storage.
void for_each_address(KernelCall& call, auto visit) {
  for (wire::Im2col& im2col : call.im2cols) visit(im2col.input.start);
  edit(call.command, [&](auto& kind) {
    if constexpr (requires { kind.input; }) visit(start_of(kind.input));
    if constexpr (requires { kind.filters; }) visit(kind.filters);
    if constexpr (requires { kind.indices; }) visit(start_of(kind.indices));
    if constexpr (requires { kind.scratch; }) visit(kind.scratch.start);
    if constexpr (requires { kind.terms; }) {
      for (auto& term : kind.terms) visit(term.start);
    }
    if constexpr (requires { kind.operands; }) {
      for (auto& operand : kind.operands) visit(operand.start);
    }
    if constexpr (requires { kind.output; }) visit(start_of(kind.output));
    if constexpr (requires { kind.grid; }) visit(kind.grid.start);
    if constexpr (requires { kind.state; }) {
      visit(kind.state.start);
      visit(kind.gates);
    }
    // Those of a language model.
    if constexpr (requires { kind.stream; }) {
      for (wire::Rows* rows : {&kind.stream, &kind.term, &kind.normalised}) visit(rows->start);
    }
    if constexpr (requires { kind.heads; }) visit(kind.heads.input.start);
    if constexpr (requires { kind.partials; }) visit(kind.partials.start);
    if constexpr (requires { kind.rotated; }) visit(kind.rotated.start);
    if constexpr (requires { kind.joined; }) visit(kind.joined.start);
    if constexpr (requires { kind.gated; }) visit(kind.gated.start);
    if constexpr (requires { kind.values; }) visit(kind.values.start);
    if constexpr (requires { kind.rates; }) visit(kind.rates.start);
    if constexpr (requires { kind.codes; }) visit(kind.codes.start);
  });
}

// The pixels of a convolution or pool that one command computes.
struct Band {
  Planes input;
  uint32_t high;  // bytes to the input's high byte plane
  uint32_t first_vector;
  uint32_t vectors;
  uint32_t pixels;  // from its first to the end of the tensor
};

// A tail pays only in a large product: its loop costs some packets for each plane, and each thread gathers its pixels.
wire::Tail tail_of(const auto& product, const Band& band) {
  constexpr uint32_t kLeastDepth = 32;
  constexpr uint32_t kLeastPlanes = 16;
  const wire::Tail tail{band.pixels - (band.vectors - 1) * wire::kLanes};
  return tail.suits(product.depth) && product.depth >= kLeastDepth && product.group_planes >= kLeastPlanes
             ? tail
             : wire::Tail{};
}

void set_input(Planes& input, const Band& band) { input = band.input; }
void set_input(Address& input, const Band& band) { input = band.input.start; }
void set_input(wire::Operand& input, const Band& band) {
  input = {band.input.start, band.input.pitch * kVectorBytes, band.high, input.zero_point};
}

wire::Command narrowed(wire::Command command, const Band& band) {
  edit(command, [&](auto& kind) {
    const uint32_t skipped = band.first_vector * kVectorBytes;
    if constexpr (requires { set_input(kind.input, band); }) set_input(kind.input, band);
    if constexpr (requires { kind.vectors = 0; }) kind.vectors = band.vectors;
    if constexpr (requires { kind.tail; }) kind.tail = tail_of(kind, band);
    if constexpr (requires { kind.scales; }) kind.scales.offset += skipped;
    if constexpr (requires { kind.weights.offset; }) kind.weights.offset += skipped;
    if constexpr (requires { kind.output; }) start_of(kind.output).offset += skipped;
  });
  return command;
}

bool only_copies(const wire::Im2col& im2col) {
  const auto copies = [](const wire::Axis& axis) {
    return axis.kernel == 1 && axis.stride == 1 && axis.pad == 0 && axis.input == axis.output;
  };
  return copies(im2col.y) && copies(im2col.x);
}

class Scheduler {
 public:
  Scheduler(const Partition& partition, const Lowered& lowered, uint32_t vtcm_bytes)
      : calls_(lowered.calls), storages_(lowered.storages), vtcm_limit_(vtcm_bytes) {
    for (const HostInput& input : lowered.inputs) place_at_end(input.view.storage, wire::kInput, program_.input_bytes);
    for (const ValueId id : partition.outputs)
      place_at_end(lowered.views.at(id).storage, wire::kOutput, program_.output_bytes);
    program_.stream_state_bytes = lowered.state_bytes;
    place_activations();
    for (const Storage& storage : storages_) addresses_.push_back(storage.address.value_or(Address{}));
    for (KernelCall& call : calls_)
      for_each_address(call, [&](Address& address) { address = resolved(addresses_, address); });
  }

  Addresses write(const Graph& graph, const Partition& partition, PackageWriter& package, index::PartitionT& entry) && {
    for (size_t position = 0, node = 0; node < partition.nodes.size(); ++node) {
      within(graph.nodes[partition.nodes[node]].description(), [&] {
        for (; position < calls_.size() && calls_[position].node == node; ++position) emit(position);
      });
      entry.nodes[node]->commands_end = commands_.size();
    }
    const Bytes commands = bytes_of(commands_);
    program_.commands = package.add_blob({commands.begin(), commands.end()});
    program_.vtcm_bytes = vtcm_.size();
    program_.spill_bytes = spill_.size();
    entry.program.Set(std::move(program_));
    return std::move(addresses_);
  }

 private:
  void place_at_end(StorageId id, wire::Buffer buffer, uint32_t& end) {
    Storage& storage = storages_[id];
    if (storage.address) return;
    if (end + storage.bytes() > kMaxBufferBytes)
      fail("the inputs or outputs are over the DSP's limit of {}", format_bytes(kMaxBufferBytes));
    storage.address = {buffer, end};
    end += storage.bytes();
  }

  Address spill(uint64_t bytes, Lifetime lifetime) {
    const std::optional<uint64_t> offset = spill_.allocate(bytes, lifetime, kMaxBufferBytes);
    if (!offset)
      fail("the spill-fill buffer would be over the DSP's limit of {}; use a smaller input",
           format_bytes(kMaxBufferBytes));
    return {wire::kSpill, static_cast<uint32_t>(*offset)};
  }

  // Greedy by size: the largest storages fragment least when placed first, and spare the most DDR traffic.
  void place_activations() {
    std::map<StorageId, Lifetime> lifetimes;
    for (size_t time = 0; time < calls_.size(); ++time) {
      for_each_address(calls_[time], [&](Address address) {
        const StorageId id = address.buffer - kFirstStorage;
        if (address.buffer < kFirstStorage || storages_[id].address) return;
        lifetimes.try_emplace(id, Lifetime{time, time}).first->second.last = std::max(time, storages_[id].kept_until);
      });
    }
    std::vector<std::pair<StorageId, Lifetime>> order(lifetimes.begin(), lifetimes.end());
    std::ranges::stable_sort(order, std::greater(), [&](const auto& entry) { return storages_[entry.first].bytes(); });

    const bool has_bands = std::ranges::any_of(calls_, [](const KernelCall& call) { return !call.im2cols.empty(); });
    const uint32_t kept_for_bands = has_bands ? vtcm_limit_ / 8 : 0;
    for (const auto& [id, lifetime] : order) {
      Storage& storage = storages_[id];
      const std::optional<uint64_t> offset =
          storage.in_ddr ? std::nullopt : vtcm_.allocate(storage.bytes(), lifetime, vtcm_limit_ - kept_for_bands);
      storage.address =
          offset ? Address{wire::kVtcm, static_cast<uint32_t>(*offset)} : spill(storage.bytes(), lifetime);
    }
  }

  void emit(size_t position) {
    const KernelCall& call = calls_[position];
    if (call.im2cols.empty()) return push(call.command);
    if (call.command.opcode == wire::WideDepthwise::kOpcode) return emit_depthwise(position);

    const wire::Im2col& low = call.im2cols.front();
    const uint32_t pixels = low.batch * low.y.output * low.x.output;
    const uint32_t vectors = wire::ceil_div(pixels, wire::kLanes);
    const uint64_t byte_plane_size = wire::product(low.planes, low.y.kernel, low.x.kernel, kVectorBytes);
    const uint64_t column_bytes = byte_plane_size * call.im2cols.size();
    const uint64_t room = vtcm_.largest_gap(position, vtcm_limit_).size / column_bytes;
    if (only_copies(low) && (low.input.start.buffer == wire::kVtcm || room == 0)) {
      return push(narrowed(call.command, {low.input, call.im2cols.back().input.start.offset - low.input.start.offset, 0,
                                          vectors, pixels}));
    }

    uint32_t width = std::min<uint64_t>(vectors, room > 0 ? room : kTileVectors);
    if (width < vectors && width > kTileVectors) width -= width % kTileVectors;
    const Address panel = panel_of(width * column_bytes, position, room > 0);
    const auto high = static_cast<uint32_t>((column_bytes - byte_plane_size) * width);
    for (uint32_t first = 0; first < vectors; first += width) {
      const uint32_t count = std::min(width, vectors - first);
      gather(call.im2cols, first, count, {panel, count}, high);
      push(narrowed(call.command, {{panel, count}, high, first, count, pixels - first * wire::kLanes}));
    }
  }

  // A band reads on into the next, so bands must be long. They have only some of the planes if need be.
  void emit_depthwise(size_t position) {
    std::vector<wire::Im2col> im2cols = calls_[position].im2cols;
    const auto whole = *reinterpret_cast<const wire::WideDepthwise*>(calls_[position].command.fields);
    const wire::Im2col all = im2cols.front();
    const uint32_t gathered = wire::ceil_div(all.batch * all.y.output * all.x.output, wire::kLanes);
    const uint32_t halo = whole.halo();
    const uint64_t column_bytes = wire::product(whole.plane_lines(), im2cols.size(), kVectorBytes);  // of one plane
    const uint32_t least = std::min(whole.vectors, kTileVectors * halo) + halo;
    const uint64_t gap = vtcm_.largest_gap(position, vtcm_limit_).size / column_bytes;
    const bool has_room = gap >= least;
    const uint64_t room = has_room ? gap : uint64_t{least} * wire::kMaxThreads;

    const uint32_t planes = std::min<uint64_t>(whole.planes, room / least);
    uint32_t width = std::min<uint64_t>(whole.vectors, room / planes - halo);
    if (width < whole.vectors) width -= width % kTileVectors;
    const Planes panel{panel_of(column_bytes * planes * (width + halo), position, has_room), width + halo};
    const uint32_t high = (im2cols.size() - 1) * whole.plane_lines() * planes * panel.pitch * kVectorBytes;
    for (uint32_t plane = 0; plane < whole.planes; plane += planes) {
      wire::WideDepthwise part = whole;
      part.planes = std::min(planes, whole.planes - plane);
      part.filters.offset += plane * whole.filter_bytes();
      part.output.start.offset += plane * whole.output.pitch;
      for (wire::Im2col& im2col : im2cols) im2col.planes = part.planes;
      for (uint32_t first = 0; first < whole.vectors; first += width) {
        const uint32_t count = std::min(width, whole.vectors - first);
        gather(im2cols, first, std::min(count + halo, gathered - first), panel, high);
        push(narrowed(wire::Command::from(part), {panel, high, first, count, 0}));
      }
      for (wire::Im2col& im2col : im2cols) im2col.input.start.offset += planes * im2col.input.pitch * kVectorBytes;
    }
  }

  // Memory for one call's patches.
  Address panel_of(uint64_t bytes, size_t position, bool in_vtcm) {
    const Lifetime now{position, position};
    if (!in_vtcm) return spill(bytes, now);
    return {wire::kVtcm, static_cast<uint32_t>(vtcm_.allocate(bytes, now, vtcm_limit_).value())};
  }

  void gather(const std::vector<wire::Im2col>& im2cols, uint32_t first, uint32_t count, Planes panel, uint32_t high) {
    for (wire::Im2col im2col : im2cols) {
      im2col.first_vector = first;
      im2col.vectors = count;
      im2col.output = panel;
      push(wire::Command::from(im2col));
      panel.start.offset += high;
    }
  }

  void push(const wire::Command& command) {
    commands_.push_back(command);
    if (commands_.size() > wire::kMaxCommands) fail("the program is over the limit of {} commands", wire::kMaxCommands);
  }

  std::vector<KernelCall> calls_;
  std::vector<Storage> storages_;
  uint32_t vtcm_limit_;
  Arena vtcm_{calls_.size()};
  Arena spill_{calls_.size()};
  Addresses addresses_;
  std::vector<wire::Command> commands_;
  index::HvxProgramT program_;
};

}  // namespace

Address resolved(const Addresses& storages, Address address) {
  if (address.buffer < kFirstStorage) return address;
  const Address start = storages[address.buffer - kFirstStorage];
  return {start.buffer, start.offset + address.offset};
}

Addresses schedule(const Graph& graph, const Partition& partition, const Lowered& lowered, const Soc& soc,
                   PackageWriter& package, index::PartitionT& entry) {
  return Scheduler(partition, lowered, soc.vtcm_mb() * kMegabyte).write(graph, partition, package, entry);
}

}  // namespace hexane::hvx
