// Something that runs commands: a DSP, real or simulated, or the kernels' twins on the host.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "dsp/wire/protocol.h"
#include "runtime/engines/engine.h"

namespace hexane::hvx {

struct Program {
  std::span<const wire::Command> commands;  // these must outlive the program's last run
  wire::Bounds bounds = {};                 // a buffer of state keeps its contents unless a program needs it larger
  std::vector<Bytes> constants = {};        // each from the processor's `allocate`
};

struct CallCost {
  int threads = 0;
  std::optional<uint64_t> packets = {};    // of the whole call; when there is one, the timings are packets too
  uint64_t spin_packets = 0;               // spent spinning before a sleep, and not among `packets`
  std::vector<wire::Timing> timings = {};  // [command][wire::kMaxThreads]
  double nanoseconds_per_cycle = 0;
};

struct Call {
  wire::Step step = {};
  bool measure = false;
  // These two are from the processor's `allocate`.
  std::span<uint8_t> old_state = {};
  std::span<uint8_t> new_state = {};
  struct Frame {
    Bytes bytes;
    wire::FrameLayout layout;
  };
  std::span<const Frame> frames = {};
  Urgency urgency = {};
};

class Processor {
 public:
  struct Buffers {
    std::span<uint8_t> input;
    std::span<uint8_t> output;
    std::span<uint8_t> old_state = {};
    std::span<uint8_t> new_state = {};
  };

  virtual ~Processor() = default;

  // Memory that lasts as long as the processor. Fill that of constants before a program is loaded.
  virtual std::span<uint8_t> allocate(uint32_t bytes) = 0;

  // Checks every command, and keeps the program in place of any other in the slot.
  virtual void load(uint32_t slot, const Program& program) = 0;

  // The buffers for the next run, which all programs share.
  virtual Buffers prepare(uint32_t slot, wire::Step step) = 0;

  virtual CallCost run(uint32_t slot, const Call& call) = 0;
};

std::unique_ptr<Processor> make_host_processor(int threads);
std::unique_ptr<Processor> make_dsp_processor(const Device& device);

// Adds an entry for each node to the profile, from the timings and the DDR traffic of its commands. In costs.cc.
void record(const index::PartitionT& partition, const Program& program, wire::Step step, const CallCost& cost,
            Profile& profile);

// The errors of both processors, for a command or a step that is outside its program's bounds.
[[noreturn]] void refuse_command(const Program& program, uint32_t command);
[[noreturn]] void refuse_step(const Program& program, wire::Step step);

}  // namespace hexane::hvx
