#include <algorithm>
#include <list>
#include <thread>

#include "dsp/kernels.h"
#include "runtime/base/barrier.h"
#include "runtime/base/error.h"
#include "runtime/engines/hvx/processor.h"

namespace hexane::hvx {
namespace {

class HostProcessor : public Processor {
 public:
  explicit HostProcessor(int threads)
      : threads_(
            std::clamp<uint32_t>(threads > 0 ? threads : std::thread::hardware_concurrency(), 1, wire::kMaxThreads)) {}

  std::span<uint8_t> allocate(uint32_t bytes) override { return constants_.emplace_back(bytes); }

  Buffers prepare(const Program& program) override {
    memory_ = {};
    for (size_t i = 0; i < program.constants.size(); ++i) {
      const Bytes constants = program.constants[i];
      memory_.regions[wire::kFirstConstants + i] = {const_cast<uint8_t*>(constants.data()),
                                                    static_cast<uint32_t>(constants.size())};
    }
    memory_.step = program.step;
    for (size_t i = 0; i < program.state_bytes.size(); ++i) reserve(wire::kFirstState + i, program.state_bytes[i]);
    reserve(wire::kVtcm, program.vtcm_bytes);
    reserve(wire::kSpill, program.spill_bytes);
    return {reserve(wire::kInput, program.input_bytes), reserve(wire::kOutput, program.output_bytes)};
  }

  Measurement run(const Program& program, bool) override {
    const uint32_t misfit = wire::first_misfit(program.commands.data(), program.commands.size(), memory_);
    if (misfit < program.commands.size()) refuse_command(program, misfit);

    Barrier finished(threads_);
    const auto work = [&](uint32_t index) {
      for (const wire::Command& command : program.commands) {
        kernels::run(command, memory_, {index, threads_});
        finished.arrive_and_wait();
      }
    };
    std::vector<std::jthread> others;
    try {
      while (others.size() + 1 < threads_) others.emplace_back(work, others.size() + 1);
    } catch (const std::system_error&) {
      for (size_t missing = threads_ - others.size(); missing > 0; --missing) finished.arrive_and_drop();
      throw;
    }
    work(0);
    return {.threads = static_cast<int>(threads_)};
  }

 private:
  std::span<uint8_t> reserve(uint32_t buffer, uint32_t bytes) {
    std::vector<uint8_t>& storage = storage_[buffer];
    if (storage.size() < bytes) storage.resize(bytes);
    memory_.regions[buffer] = {storage.data(), bytes};
    return {storage.data(), bytes};
  }

  uint32_t threads_;
  std::list<std::vector<uint8_t>> constants_;
  std::vector<uint8_t> storage_[wire::kFirstConstants];
  wire::Memory memory_;
};

}  // namespace

std::unique_ptr<Processor> make_host_processor(int threads) { return std::make_unique<HostProcessor>(threads); }

void refuse_command(const Program& program, uint32_t command) {
  fail("command {} (opcode {}) is unknown or reaches outside its buffers; compile the package again with this Hexane",
       command, command < program.commands.size() ? program.commands[command].opcode : 0);
}

}  // namespace hexane::hvx
