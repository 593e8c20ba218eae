// What an inference cost. The simulator counts packets, summed over threads. A real DSP counts cycles, of which a
// node's are those of its slowest thread. QNN reports cycles, on its emulator too. The host has neither.
#pragma once

#include <optional>
#include <vector>

#include "runtime/package/package.h"
#include "runtime/soc/speed.h"

namespace hexane {

struct Profile {
  using Count = std::optional<uint64_t>;

  // One thread's share of a kernel, in packets if there are any, else in cycles.
  struct Span {
    uint64_t start;
    uint32_t length;
    uint16_t thread;
    uint16_t opcode;
  };

  struct Entry {
    const index::NodeT* node;
    uint64_t macs = node != nullptr ? node->macs : 0;  // a language model's depend on the step
    Count packets = {};
    Count cycles = {};
    // The rest are of engines that time their own kernels.
    Count busiest_packets = {};  // of a thread that did the largest share of every command
    Count least_packets = {};    // that the multipliers would need for the MACs
    Count nanoseconds = {};
    Count ddr_read = {};  // bytes, worked out from the commands
    Count ddr_written = {};
    Count dma_bytes = {};  // a part of `ddr_read`
    std::vector<Span> spans = {};
    std::vector<Work> commands = {};  // those that did something, where there are packets

    static constexpr Count Entry::* kCounts[] = {&Entry::packets,       &Entry::cycles,      &Entry::busiest_packets,
                                                 &Entry::least_packets, &Entry::nanoseconds, &Entry::ddr_read,
                                                 &Entry::ddr_written,   &Entry::dma_bytes};

    // All but the spans.
    void add(const Entry& other) {
      macs += other.macs;
      for (const auto count : kCounts) Profile::add(this->*count, other.*count);
      commands.insert(commands.end(), other.commands.begin(), other.commands.end());
    }
  };

  static void add(Count& total, Count count) {
    if (count) total = total.value_or(0) + *count;
  }

  // Where the next span can start.
  uint64_t clock = 0;
  std::vector<Entry> nodes;
  Count packets;              // of whole calls: the nodes, and the waiting around them
  Count cycles;               // of whole calls, where QNN reports that
  uint64_t spin_packets = 0;  // spent spinning before a sleep, and not among `packets`
  uint64_t calls = 0;         // of the DSP, where there are packets
  int threads = 0;
  double transport_milliseconds = 0;  // spent reaching another machine
};

}  // namespace hexane
