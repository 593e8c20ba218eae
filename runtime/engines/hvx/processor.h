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
  std::span<const wire::Command> commands;
  std::vector<Bytes> constants = {};  // each from the processor's `allocate`
  uint32_t input_bytes = 0;
  uint32_t output_bytes = 0;
  uint32_t vtcm_bytes = 0;
  uint32_t spill_bytes = 0;
  std::vector<uint32_t> state_bytes = {};  // a buffer keeps its contents unless a program needs it larger
  wire::Step step = {};
};

struct Measurement {
  int threads = 0;
  std::optional<uint64_t> packets = {};    // of the whole call; when there is one, the timings are packets too
  std::vector<wire::Timing> timings = {};  // [command][wire::kMaxThreads]
  double nanoseconds_per_cycle = 0;
};

class Processor {
 public:
  struct Buffers {
    std::span<uint8_t> input;
    std::span<uint8_t> output;
  };

  virtual ~Processor() = default;

  // Memory for constants, which lasts as long as the processor. Fill it before a program is prepared.
  virtual std::span<uint8_t> allocate(uint32_t bytes) = 0;

  // Makes the program's memory ready. The buffers are valid until another program is prepared.
  virtual Buffers prepare(const Program& program) = 0;

  // Runs the program that was prepared last.
  virtual Measurement run(const Program& program, bool measure) = 0;
};

std::unique_ptr<Processor> make_host_processor(int threads);
std::unique_ptr<Processor> make_dsp_processor(const Device& device);

// What either says of a command that does not fit its memory.
[[noreturn]] void refuse_command(const Program& program, uint32_t command);

}  // namespace hexane::hvx
