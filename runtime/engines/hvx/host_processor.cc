// Runs programs on the host's threads, with the kernels' twins.
#include <algorithm>
#include <atomic>
#include <list>
#include <map>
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

  void load(uint32_t slot, const Program& program) override {
    programs_.erase(slot);
    const uint32_t misfit = program.bounds.first_misfit(program.commands.data(), program.commands.size());
    if (misfit < program.commands.size()) refuse_command(program, misfit);
    programs_[slot] = program;
    memory_for(program, {});
  }

  Buffers prepare(uint32_t slot, wire::Step step) override {
    const wire::Memory memory = memory_for(programs_.at(slot), step);
    const auto span_of = [](wire::Memory::Region region) { return std::span(region.data, region.size); };
    return {span_of(memory.regions[wire::kInput]), span_of(memory.regions[wire::kOutput])};
  }

  CallCost run(uint32_t slot, const Call& call) override {
    const Program& program = programs_.at(slot);
    const wire::Step step = call.step;
    wire::Memory memory = memory_for(program, step);
    memory.regions[wire::kOldState] = {call.old_state.data(), static_cast<uint32_t>(call.old_state.size())};
    memory.regions[wire::kNewState] = {call.new_state.data(), static_cast<uint32_t>(call.new_state.size())};
    for (size_t i = 0; i < call.frames.size(); ++i) {
      const auto& [bytes, layout] = call.frames[i];
      memory.frames[i] = {bytes.data(), static_cast<uint32_t>(bytes.size()), layout, program.bounds.frames[i]};
    }
    if (!program.bounds.admit(memory)) refuse_step(program, step);

    // The first thread sets it before a barrier, so that all stop at the same command.
    std::atomic<const wire::Command*> last = nullptr;
    Barrier finished(threads_);
    const auto work = [&](uint32_t index) {
      kernels::Worker worker;
      kernels::TileParts parts;
      for (const wire::Command& command : program.commands) {
        if (command.sharing(step) == wire::Sharing::kIdle) continue;
        kernels::run(command, memory, {index, threads_}, worker);
        if (index == 0 && &command != &program.commands.back() && call.urgency.is_late()) last = &command;
        finished.arrive_and_wait();
        if (last == &command) return;
        if (!kernels::has_join(command)) continue;
        if (index == 0) kernels::join(command, memory, parts);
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
    if (last != nullptr) fail_as_late();
    return {.threads = static_cast<int>(threads_)};
  }

 private:
  // Grows the buffers that are too small.
  wire::Memory memory_for(const Program& program, wire::Step step) {
    wire::Memory memory{.step = step};
    uint32_t buffer = 0;
    for (std::vector<uint8_t>& storage : storage_) {
      const auto bytes = static_cast<uint32_t>(program.bounds.bytes_of(buffer, step.logits));
      if (storage.size() < bytes) storage.resize(bytes);
      memory.regions[buffer++] = {storage.data(), bytes};
    }
    for (const Bytes constants : program.constants)
      memory.regions[buffer++] = {const_cast<uint8_t*>(constants.data()), static_cast<uint32_t>(constants.size())};
    return memory;
  }

  uint32_t threads_;
  std::list<std::vector<uint8_t>> constants_;
  std::vector<uint8_t> storage_[wire::kFirstConstants];
  std::map<uint32_t, Program> programs_;
};

}  // namespace

std::unique_ptr<Processor> make_host_processor(int threads) { return std::make_unique<HostProcessor>(threads); }

void refuse_command(const Program& program, uint32_t command) {
  fail("command {} (opcode {}) is unknown or reaches outside its buffers; compile the package again with this Hexane",
       command, command < program.commands.size() ? program.commands[command].opcode : 0);
}

void refuse_step(const Program& program, wire::Step step) {
  const wire::Step largest = program.bounds.largest;
  fail("a step of {} tokens at position {} is beyond its program, which takes {} in a context of {}; compile it again",
       step.tokens, step.position, largest.tokens, uint64_t{largest.position} + largest.tokens);
}

}  // namespace hexane::hvx
