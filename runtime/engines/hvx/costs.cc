#include "runtime/engines/hvx/costs.h"

#include <cmath>

#include "runtime/engines/hvx/traffic.h"
#include "runtime/package/plans.h"

namespace hexane::hvx {
namespace {

// The most MACs that a packet can do, or 0 if the command is no product. Two vrmpy fit in a packet, but only one load.
uint32_t ceiling_of(const wire::Command& command, wire::Step step) {
  constexpr uint32_t kOne = wire::kVectorBytes;
  uint32_t ceiling = 0;
  command.visit([&]<typename Kind>(const Kind& kind) {
    if constexpr (std::is_same_v<Kind, wire::Gemm>) ceiling = 2 * kOne;
    if constexpr (std::is_same_v<Kind, wire::Gemv>) ceiling = kOne;
    if constexpr (std::is_same_v<Kind, wire::Depthwise>) ceiling = 2 * kOne * kind.kSize / wire::kPlaneChannels;
    if constexpr (std::is_same_v<Kind, wire::Product>) ceiling = 2 * kOne / kind.input.digits() / kind.weight_digits;
    if constexpr (std::is_same_v<Kind, wire::Attend>) ceiling = kOne / 2;
    if constexpr (std::is_same_v<Kind, wire::BlockProduct>)
      ceiling = kind.matrix.bits == 8 && step.rows(kind.for_logits) == 1 ? kOne : 2 * kOne;
  });
  return ceiling;
}

// A device's threads share a clock. In the simulator each counts its own packets, so a command starts when the longest
// share before it ends.
void add_timings(const Measurement& measurement, size_t command, uint32_t opcode, uint32_t& last_end,
                 Profile::Entry& entry, uint64_t& clock) {
  const std::span shares(&measurement.timings[command * wire::kMaxThreads], measurement.threads);
  const uint64_t origin = clock;
  const uint32_t first = command > 0 ? last_end : std::ranges::min(shares, {}, [&](wire::Timing share) {
                                                    return static_cast<int32_t>(share.start - shares[0].start);
                                                  }).start;
  for (uint16_t thread = 0; const wire::Timing& share : shares) {
    const uint64_t start = origin + (measurement.packets ? 0 : share.start - first);
    entry.spans.push_back({start, share.length, thread++, static_cast<uint16_t>(opcode)});
    clock = std::max(clock, start + share.length);
    if (measurement.packets) Profile::add(entry.packets, share.length);
  }
  last_end = first + static_cast<uint32_t>(clock - origin);
  Profile::add(measurement.packets ? entry.busiest_packets : entry.cycles,
               std::ranges::max(shares, {}, &wire::Timing::length).length);
}

}  // namespace

void record(const index::PartitionT& partition, const Program& program, wire::Step step, const Measurement& measurement,
            Profile& profile) {
  profile.threads = measurement.threads;
  Profile::add(profile.packets, measurement.packets);
  uint32_t last_end = 0;  // the device's clock at `profile.clock`
  for (size_t next = 0; const auto& node : partition.nodes) {
    Profile::Entry& entry = profile.nodes.emplace_back(Profile::Entry{node.get()});
    if (step.valid()) {
      const index::RowsT* rows = partition.values[node->outputs.at(0)]->rows.get();
      entry.macs = rows != nullptr ? step_macs(partition, *node, step.position, step.rows(rows->for_logits)) : 0;
    }
    entry.ddr_read = entry.ddr_written = 0;
    if (measurement.packets) entry.packets = entry.busiest_packets = 0;
    if (!measurement.packets && !measurement.timings.empty()) entry.cycles = 0;
    for (; next < node->commands_end; ++next) {
      const wire::Command& command = program.commands[next];
      const Traffic traffic = traffic_of(command, step);
      Profile::add(entry.ddr_read, traffic.read);
      Profile::add(entry.ddr_written, traffic.written);
      if (const uint32_t ceiling = ceiling_of(command, step); ceiling > 0) entry.least_packets = entry.macs / ceiling;
      if (!measurement.timings.empty()) add_timings(measurement, next, command.opcode, last_end, entry, profile.clock);
    }
    if (entry.cycles)
      entry.nanoseconds = std::llround(static_cast<double>(*entry.cycles) * measurement.nanoseconds_per_cycle);
  }
}

}  // namespace hexane::hvx
