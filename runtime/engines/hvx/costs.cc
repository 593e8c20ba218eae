// Turns the timings and the DDR traffic of a program's commands into the costs of its nodes.
#include "runtime/engines/hvx/processor.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "dsp/lanes/attention_tasks.h"
#include "dsp/lanes/patches.h"
#include "runtime/engines/hvx/l2.h"
#include "runtime/package/plans.h"

namespace hexane::hvx {
namespace {

using wire::kVectorBytes;

// The most MACs that one vrmpy does. Two fit in a packet, but only one vector load.
constexpr uint32_t kVrmpyMacs = kVectorBytes;

// Visits a command that fits its memory, to find its costs. A byte that the command reads again counts again,
// unless L2 keeps it. Between commands, L2 is taken to keep only filters.
struct Meter {
  wire::Step step;
  uint32_t threads;
  L2& l2;
  uint64_t read = 0;
  uint64_t written = 0;
  uint32_t peak_macs = 0;  // in a packet; 0 if the command is not a product

  // The DDR bytes of an access. Its size is in bytes for an address, in vectors for planes or an operand, or in rows.
  static uint64_t bytes(wire::Address address, uint64_t count) { return address.buffer != wire::kVtcm ? count : 0; }
  static uint64_t bytes(wire::Planes planes, uint64_t vectors) { return bytes(planes.start, vectors * kVectorBytes); }
  static uint64_t bytes(const wire::Operand& operand, uint64_t vectors) {
    return bytes(operand.start, operand.repeat == operand.kNone ? vectors * operand.byte_planes() * kVectorBytes : 0);
  }
  static uint64_t bytes(const wire::Integers& operand, uint64_t vectors) {
    return bytes(operand.start, vectors * operand.byte_planes * kVectorBytes);
  }
  static uint64_t bytes(wire::Rows rows, uint64_t count) { return bytes(rows.start, count * rows.pitch()); }
  static uint64_t bytes(wire::Codes codes, uint64_t count) { return bytes(codes.start, count * codes.pitch()); }

  void reads(const auto& place, uint64_t size) { read += bytes(place, size); }
  void writes(const auto& place, uint64_t size) { written += bytes(place, size); }
  void moves(const auto& command, uint64_t from, uint64_t to) {
    reads(command.input, from);
    writes(command.output, to);
  }

  // How often a kernel reads lines from DDR, if it goes through them so many times.
  static uint64_t passes(uint64_t times, wire::Planes planes, uint64_t lines, uint64_t vectors) {
    return L2::keeps(lines, vectors, planes.pitch) ? 1 : times;
  }
  static uint64_t passes(uint64_t times, const wire::Operand& operand, uint64_t lines, uint64_t vectors) {
    return passes(times, wire::Planes{operand.start, operand.pitch / kVectorBytes}, lines * operand.byte_planes(),
                  vectors);
  }

  // The bytes that reading so many runs brings in, in whole vectors. `span` is from the first byte to the last.
  static uint64_t gathered(uint64_t runs, uint64_t bytes, uint64_t span) {
    const uint64_t apart = runs * wire::ceil_div(bytes, kVectorBytes) * kVectorBytes;
    return std::min(apart, span <= L2::kBytes ? span : std::max(span, runs * bytes));
  }

  // It prefetches the rows that a stride skips, too. With too many planes, they are evicted before their use.
  void operator()(const wire::Im2col& c) {
    constexpr uint32_t kFetchedAhead = 16;  // vectors
    const uint64_t output_rows = wire::ceil_div(uint64_t{c.vectors} * wire::kLanes, c.x.output);
    const uint64_t rows =
        std::min<uint64_t>(output_rows * c.y.stride + (c.y.kernel - 1) * c.y.dilation, c.batch * c.y.input);
    const uint64_t vectors = wire::ceil_div(rows * c.x.input, wire::kLanes);
    moves(c, c.planes * vectors * passes(2, c.input, c.planes, std::min<uint64_t>(vectors, kFetchedAhead)),
          c.planes * c.y.kernel * c.x.kernel * c.vectors);
  }
  template <typename Kind>
    requires std::is_same_v<Kind, wire::Gemm> || std::is_same_v<Kind, wire::WideGemm>
  void operator()(const Kind& c) {
    const uint64_t planes = c.groups * c.group_planes;
    moves(c, passes(c.group_planes, c.input, c.depth, c.vectors) * c.groups * c.depth * c.vectors, planes * c.vectors);
    read += l2.read_filters(c.filters, bytes(c.filters, planes * c.filter_bytes()));
    peak_macs = 2 * kVrmpyMacs;
    if constexpr (std::is_same_v<Kind, wire::WideGemm>) peak_macs /= c.products();
  }
  void operator()(const wire::Gemv& c) {
    moves(c, c.depth, c.planes);
    reads(c.filters, uint64_t{c.blocks()} * c.filter_bytes() * (c.filter_bytes() <= L2::kBytes ? 1 : c.pixels));
    peak_macs = kVrmpyMacs;
  }
  void operator()(const wire::WideGemv& c) {
    moves(c, c.depth, c.planes);
    reads(c.filters, uint64_t{c.blocks()} * c.filter_bytes() * (c.filter_bytes() <= L2::kBytes ? 1 : c.pixels));
    peak_macs = kVrmpyMacs / c.input.byte_planes() / c.weight_byte_planes;
  }
  // Half of each multiplication is idle at 8 bits, and at 16 it takes both multipliers.
  void operator()(const wire::WideDepthwise& c) {
    moves(c, c.planes * c.plane_lines() * (c.vectors + c.halo()), c.planes * c.vectors);
    reads(c.filters, c.planes * c.filter_bytes());
    peak_macs = kVrmpyMacs / c.input.byte_planes();
  }
  void operator()(const wire::Depthwise& c) {
    moves(c, c.planes * c.vectors(), c.planes * c.vectors());
    reads(c.filters, c.planes * sizeof(wire::Depthwise::Filter));
    peak_macs = 2 * kVrmpyMacs * c.kSize / wire::kPlaneChannels;
  }
  void operator()(const wire::Add& c) {
    for (const wire::Add::Term& term : c.terms) reads(term.start, c.vectors * kVectorBytes);
    writes(c.output, c.vectors * kVectorBytes);
  }
  template <typename Kind>
    requires std::is_same_v<Kind, wire::Pool> || std::is_same_v<Kind, wire::WidePool>
  void operator()(const Kind& c) {
    moves(c, c.planes * c.taps * c.vectors, c.planes * c.vectors);
  }
  template <typename Kind>
    requires std::is_same_v<Kind, wire::GlobalPool> || std::is_same_v<Kind, wire::GlobalMean>
  void operator()(const Kind& c) {
    moves(c, c.planes * wire::ceil_div(c.batch * c.pixels, wire::kLanes),
          c.planes * wire::ceil_div(c.batch, wire::kLanes));
  }
  void operator()(const wire::Copy& c) {
    const uint32_t run = c.fills != 0 ? 1 : c.bytes;
    moves(c, gathered(c.loops.steps(), run, c.loops.reach(&wire::Loop::from) + run), c.loops.steps() * c.bytes);
  }
  void operator()(const wire::Transpose& c) {
    const uint64_t span = c.loops.reach(&wire::Loop::from) + uint64_t{c.rows - 1} * c.input_pitch + c.columns;
    moves(c, gathered(c.loops.steps() * c.rows, c.columns, span), c.loops.steps() * c.rows * c.columns);
  }
  void operator()(const wire::Permute& c) {
    const auto touched = [&](uint32_t vectors, uint32_t wire::Loop::* side) {
      return std::min(c.loops.steps() * std::min(vectors, c.pieces) * kVectorBytes,
                      c.loops.reach(side) + uint64_t{vectors} * kVectorBytes);
    };
    moves(c, touched(c.input_vectors, &wire::Loop::from), touched(c.output_vectors, &wire::Loop::to));
    reads(c.table, c.controls * kVectorBytes + c.pieces * sizeof(wire::Permute::Piece));
  }
  // Every row counts, though a crop may leave some out.
  void operator()(const wire::Resample& c) {
    if (c.source == c.kLines) reads(c.input, c.rows * c.vectors());
    if (c.source != c.kLines) read += uint64_t{c.rows} * c.vectors() * kVectorBytes;
    reads(c.table, c.lines * (c.taps + 1) * sizeof(wire::Resample::Tap));
    writes(c.output, c.lines * c.vectors());
  }
  void operator()(const wire::MixColours& c) { moves(c, c.vectors, c.vectors); }
  void operator()(const wire::Zip& c) { moves(c, c.planes() * c.vectors, c.planes() * c.vectors); }
  void operator()(const wire::Lookup& c) { moves(c, c.lines * c.vectors, c.lines * c.vectors); }
  void operator()(const wire::Lut& c) { moves(c, c.lines * c.vectors, c.lines * c.vectors); }
  void operator()(const wire::Spline& c) { moves(c, c.lines * c.vectors, c.lines * c.vectors); }
  void operator()(const wire::Blend& c) { moves(c, c.input_lines * c.vectors, c.lines * c.vectors); }
  void operator()(const wire::Pack& c) {
    moves(c, c.groups * c.outputs * wire::ceil_div(c.length, kVectorBytes),
          c.groups * c.group_planes() * c.filter_bytes());
  }
  template <typename Kind>
    requires std::is_same_v<Kind, wire::Arithmetic> || std::is_same_v<Kind, wire::Affine>
  void operator()(const Kind& c) {
    for (uint32_t i = 0; i < std::size(c.operands); ++i) {
      const uint32_t lines = c.operands[i].pitch != 0 ? c.lines : 1;
      if (c.weights[i] != 0) reads(c.operands[i], lines * c.vectors);
    }
    writes(c.output, c.lines * c.vectors);
  }
  // Softmax and Normalise go through each column of a group three times.
  template <typename Kind>
    requires std::is_same_v<decltype(Kind::groups), wire::Groups>
  void operator()(const Kind& c) {
    const uint64_t columns = c.groups.count * c.groups.vectors;
    const uint64_t planes = c.groups.planes();
    if (std::is_same_v<Kind, wire::Reduce>) return moves(c, columns * planes, columns);
    moves(c, passes(3, c.input, planes, 1) * columns * planes, columns * planes);
  }

  void operator()(const wire::IntegerArithmetic& c) {
    for (const wire::Integers& operand : c.operands) reads(operand, c.lines * c.vectors);
    writes(c.output, c.lines * c.vectors);
  }
  void operator()(const wire::CumSum& c) { moves(c, c.lines * c.vectors, c.lines * c.vectors); }
  // It goes through a part once for each bit of a byte, and once more.
  void operator()(const wire::TopK& c) {
    const uint64_t vectors = c.lines * wire::ceil_div(c.parts * c.count, kVectorBytes);
    moves(c, passes(9, c.input, 1, c.part_vectors) * c.lines * wire::ceil_div(c.length, kVectorBytes), vectors);
    writes(c.indices, vectors);
  }
  template <typename Kind>
    requires std::is_same_v<decltype(Kind::indexing), wire::Indexing>
  void operator()(const Kind& c) {
    const wire::Indexing& at = c.indexing;
    const uint64_t elements = at.outer * at.count * at.inner;
    const uint64_t list = wire::ceil_div(elements, kVectorBytes);
    const uint64_t table = std::min<uint64_t>(elements, at.table_vectors);
    std::is_same_v<Kind, wire::Gather> ? moves(c, table, list) : moves(c, list, table);
    reads(at.bases, at.outer * at.inner * sizeof(uint32_t));
    reads(c.indices,
          (at.by_outer != 0 ? at.outer : 1) * at.count * (at.by_inner != 0 ? at.inner : 1) * sizeof(int32_t));
  }
  // A point's taps lie in two rows.
  void operator()(const wire::GridSample& c) {
    const uint64_t image = wire::ceil_div(c.axes[0].size * c.axes[1].size, wire::kLanes);
    const uint64_t lines = c.images * c.planes;
    moves(c, lines * std::min(image, uint64_t{2} * c.vectors * wire::kLanes), lines * c.vectors);
    reads(c.grid, c.images * c.vectors);
  }
  void operator()(const wire::GateGemm& c) {
    const uint64_t vectors = wire::ceil_div(c.depth, wire::kLanes);
    moves(c, passes(c.tiles, c.input, c.rows, vectors) * c.rows * vectors,
          c.rows * c.tiles * c.kTileVectors * kVectorBytes);
    read += l2.read_filters(c.filters, bytes(c.filters, c.tiles * c.tile().bytes()));
    peak_macs = kVrmpyMacs / 2;
  }
  void operator()(const wire::Recurrence& c) {
    const uint64_t vectors = c.batch * wire::ceil_div(c.units, kVectorBytes);
    moves(c, vectors, c.steps * vectors);
    reads(c.gates, c.steps * c.batch * c.blocks() * c.cell * kVectorBytes);
    const uint64_t filters = bytes(c.filters, c.blocks() * c.tile().bytes());
    read += l2.read_filters(c.filters, filters) + (filters > L2::kBytes ? (c.steps - 1) * filters : 0);
    peak_macs = kVrmpyMacs / 2;
  }

  // A row is a lane of its tile, and memory comes in whole vectors.
  void operator()(const wire::Embed& c) {
    const uint32_t halves = c.matrix.format == wire::Matrix::kSymmetric8 ? 2 : 1;
    const uint32_t row_bytes =
        c.in_strands != 0 ? wire::Strands{c.matrix}.strand_bytes() : c.matrix.tile_bytes() / halves;
    reads(c.matrix.start, uint64_t{step.tokens} * row_bytes);
    writes(c.output, step.tokens);
  }
  void operator()(const wire::Residual& c) {
    const uint32_t rows = step.rows(c.for_logits);
    reads(c.stream, rows);
    reads(c.term, c.adds != 0 ? rows : 0);
    reads(wire::Rows{c.norm.gains, c.codes.blocks}, std::min(rows, 1U) * (c.normalises_term != 0 ? 2 : 1));
    writes(c.stream, rows);
    writes(c.normalised, rows);
    writes(c.codes, rows);
  }
  // Two threads that divide a tile's rows both read it.
  uint64_t tiles_read(const wire::Matrix& matrix, uint32_t rows) const {
    uint64_t count = 0;
    for (uint32_t share = 0; share < threads; ++share) {
      kernels::Patches patches(matrix.tiles, rows, {share, threads});
      for (kernels::Patch patch{}; patches.next(matrix.tiles, patch);) count += patch.tiles.end - patch.tiles.begin;
    }
    return count;
  }
  void operator()(const wire::BlockGemm& c) {
    const uint32_t rows = step.rows(c.for_logits);
    reads(c.input, rows);
    writes(wire::Rows{c.output.start, 2 * c.matrix.tiles}, rows);
    reads(c.matrix.start, tiles_read(c.matrix, rows) * c.matrix.tile_bytes());
    peak_macs = c.matrix.format == wire::Matrix::kSymmetric8 && rows == 1 ? kVrmpyMacs : 2 * kVrmpyMacs;
  }
  void operator()(const wire::KvAppend& c) {
    reads(c.heads.input, step.tokens);
    writes(c.heads.cache, uint64_t{step.tokens} * c.heads.keys * c.layout().block_bytes() / wire::kLanes);
  }
  // Each batch of queries reads its chunks for itself.
  void operator()(const wire::Attention& c) {
    const wire::KvLayout layout = c.layout();
    const wire::KvSpan span = c.span();
    for (uint32_t share = 0; share < threads; ++share) {
      kernels::AttentionTasks tasks(c.divides_chunks(), c.heads.keys, step.tokens * c.heads.queries / c.heads.keys,
                                    span.chunks(step.position, step.tokens), {share, threads});
      for (kernels::AttentionTask task{}; tasks.next(task);) {
        const auto [first, end] = span.part(step.position, step.tokens, task.chunk);
        reads(c.heads.cache, wire::ceil_div(end - first, wire::kLanes) * layout.block_bytes());
      }
    }
    reads(c.heads.input, step.tokens);
    writes(c.output, step.tokens * c.heads.queries);
    peak_macs = layout.is_narrow ? kVrmpyMacs : kVrmpyMacs / 2;
  }
  void moves_state(const auto& c) {
    reads(c.slots, step.position > 0 ? c.slot_bytes() : 0);
    writes(c.slots, c.slot_bytes() * (step.slots.snapshot_tokens > 0 ? 2 : 1));
  }
  void operator()(const wire::ShortConv& c) {
    moves(c, step.tokens, step.tokens * c.parts);
    reads(wire::Rows{c.weights, (c.taps + (c.has_bias != 0 ? 1 : 0)) * c.blocks()}, 1);
    moves_state(c);
  }
  // L2 keeps a head's matrix from one token to the next.
  void operator()(const wire::DeltaRule& c) {
    moves(c, step.tokens * c.input_heads(), step.tokens * c.value_heads);
    reads(c.rates, step.tokens);
    moves_state(c);
    peak_macs = wire::kLanes;
  }
  void operator()(const wire::Rotate& c) {
    reads(c.input, step.logits);
    reads(wire::Rows{c.gains, c.input.blocks}, 1);
    writes(c.rotated, step.logits);
    writes(c.codes.start, step.logits * c.codes.pitch());
  }
  void operator()(const wire::CoarseGemm& c) {
    reads(c.input.start, step.logits * c.input.pitch());
    reads(c.weights, c.output.blocks * c.tile_bytes());
    writes(c.output, step.logits);
  }
  void operator()(const wire::Shortlist& c) {
    reads(c.input, step.logits);
    writes(c.output.start, step.logits * c.candidates.count * sizeof(int32_t));
  }
  void operator()(const wire::HeadGemm& c) {
    const wire::Strands strands{c.matrix};
    const uint64_t listed = uint64_t{step.logits} * c.candidates.count;
    reads(c.input, step.logits);
    reads(c.matrix.start, step.coarse != 0 ? listed * strands.strand_bytes()
                                           : tiles_read(c.matrix, step.logits) * strands.tile_bytes());
    if (step.coarse != 0) writes(c.output.start, listed * wire::Strands::kOutputs * sizeof(int32_t));
    if (step.coarse == 0) writes(c.output, step.logits);
    peak_macs = step.coarse == 0 && step.logits == 1 ? kVrmpyMacs : 2 * kVrmpyMacs;
  }
  void operator()(const wire::JoinHeads& c) {
    reads(c.input, step.tokens * c.parts);
    writes(c.joined, step.tokens);
    if (c.only_joins == 0) writes(c.codes, step.tokens);
  }
  void operator()(const wire::SwiGlu& c) {
    if (c.work != c.kQuantise) reads(c.input, step.tokens);
    if (c.work != c.kQuantise && c.values.blocks > 0) reads(c.values, step.tokens);
    if (c.work != c.kQuantise) writes(c.gated, step.tokens);
    if (c.work != c.kMultiply) writes(c.codes, step.tokens);
  }
};

// A device's threads share a clock. In the simulator each counts its own packets, so a command starts when the longest
// share before it ends.
class Timeline {
 public:
  Timeline(const CallCost& call, uint64_t& clock) : counts_packets_(call.packets.has_value()), clock_(clock) {}

  // Adds a span for each share that ran. At least one did.
  void add(std::span<const wire::Timing> shares, uint32_t opcode, std::vector<Profile::Span>& spans) {
    auto running = shares | std::views::filter(has_run);
    const auto unwrapped = [&](wire::Timing share) {
      return static_cast<int32_t>(share.start - running.front().start);
    };
    const uint32_t first = last_end_.value_or(std::ranges::min(running, {}, unwrapped).start);
    const uint64_t origin = clock_;
    for (const wire::Timing& share : running) {
      const uint64_t start = origin + (counts_packets_ ? 0 : share.start - first);
      spans.push_back(
          {start, share.length, static_cast<uint16_t>(&share - shares.data()), static_cast<uint16_t>(opcode)});
      clock_ = std::max(clock_, start + share.length);
    }
    last_end_ = first + static_cast<uint32_t>(clock_ - origin);
  }

  static bool has_run(const wire::Timing& share) { return share.start != 0 || share.length != 0; }

 private:
  bool counts_packets_;
  uint64_t& clock_;
  std::optional<uint32_t> last_end_;  // the device's clock at `clock_`
};

void add_timings(const CallCost& call, std::span<const wire::Timing> shares, const Meter& meter,
                 Profile::Entry& entry) {
  uint64_t dma_bytes = 0;
  for (const wire::Timing& share : shares) {
    dma_bytes += share.dma_bytes;
    if (call.packets) Profile::add(entry.packets, share.length);
  }
  const uint32_t longest = std::ranges::max(shares, {}, &wire::Timing::length).length;
  Profile::add(entry.dma_bytes, dma_bytes);
  Profile::add(call.packets ? entry.busiest_packets : entry.cycles, longest);
  if (call.packets)
    entry.commands.push_back({longest, dma_bytes, meter.read - std::min(meter.read, dma_bytes) + meter.written});
}

}  // namespace

void record(const index::PartitionT& partition, const Program& program, wire::Step step, const CallCost& call,
            Profile& profile) {
  profile.threads = call.threads;
  Profile::add(profile.packets, call.packets);
  profile.spin_packets += call.spin_packets;
  if (call.packets) ++profile.calls;
  const bool is_timed = call.packets || !call.timings.empty();
  Timeline timeline(call, profile.clock);
  L2 l2;
  for (size_t next = 0; const auto& node : partition.nodes) {
    Profile::Entry& entry = profile.nodes.emplace_back(Profile::Entry{node.get()});
    if (step.valid()) {
      const index::RowsT* rows = partition.values[node->outputs.at(0)]->rows.get();
      entry.macs = step_macs(partition, *node, step.position, step.rows(rows != nullptr && rows->for_logits));
    }
    entry.ddr_read = entry.ddr_written = 0;
    if (call.packets) entry.packets = entry.busiest_packets = 0;
    if (is_timed && !call.packets) entry.cycles = 0;
    if (is_timed) entry.dma_bytes = 0;
    for (; next < node->commands_end; ++next) {
      const wire::Command& command = program.commands[next];
      if (command.sharing(step) == wire::Sharing::kIdle) continue;
      Meter meter{step, static_cast<uint32_t>(call.threads), l2};
      command.visit(std::ref(meter));
      if (is_timed) {
        const std::span shares(&call.timings[next * wire::kMaxThreads], call.threads);
        if (std::ranges::none_of(shares, Timeline::has_run)) continue;
        timeline.add(shares, command.opcode, entry.spans);
        add_timings(call, shares, meter, entry);
      }
      l2.pass(meter.read + meter.written);
      Profile::add(entry.ddr_read, meter.read);
      Profile::add(entry.ddr_written, meter.written);
      if (meter.peak_macs > 0) entry.least_packets = entry.macs / meter.peak_macs;
    }
    if (entry.cycles) entry.nanoseconds = std::llround(static_cast<double>(*entry.cycles) * call.nanoseconds_per_cycle);
  }
}

}  // namespace hexane::hvx
