// The skel's one export. It unpacks FastRPC calls, trusting nothing in them, and keeps a Session for each handle.
#include "dsp/abi/fastrpc.h"
#include "dsp/abi/os.h"
#include "dsp/skel/debug.h"
#include "dsp/skel/dma_test.h"
#include "dsp/skel/executor.h"
#include "dsp/skel/mappings.h"
#include "dsp/skel/power.h"
#include "dsp/skel/programs.h"
#include "dsp/skel/vtcm.h"
#include "dsp/skel/workers.h"
#include "dsp/wire/protocol.h"

namespace hexane::skel {
namespace {

using fastrpc::Argument;
using fastrpc::on_dsp;
using wire::Report;

struct Session {
  Workers workers;
  Programs programs;
  Mappings mappings;
  PowerVote power;
  bool dma_works = false;

  void stop() {
    workers.stop();
    programs.unload_all();
    mappings.detach_all();
    power.withdraw();
  }
};

// The argument as an array of `count` T, or null if it is not one.
template <typename T>
T* as(const Argument& argument, uint32_t count = 1) {
  const bool fits =
      argument.buffer.size == count * sizeof(T) && reinterpret_cast<uintptr_t>(argument.buffer.data) % alignof(T) == 0;
  return fits ? static_cast<T*>(argument.buffer.data) : nullptr;
}

wire::Memory::Region vector_region(const Argument& argument) {
  if (reinterpret_cast<uintptr_t>(argument.buffer.data) % wire::kVectorBytes != 0) return {};
  return {static_cast<uint8_t*>(argument.buffer.data), argument.buffer.size};
}

uint32_t thread_count(uint32_t requested) {
  const uint32_t contexts = wire::clamp(qurt_hvx_get_units() >> 8 & 0xff, 1, wire::kMaxThreads);
  return requested == 0 || requested > contexts ? contexts : requested;
}

int load(Session& session, const Argument* arguments) {
  const auto* request = as<wire::Load>(arguments[0]);
  const uint32_t count = arguments[1].buffer.size / sizeof(wire::Command);
  const auto* commands = as<wire::Command>(arguments[1], count);
  auto* report = as<Report>(arguments[2]);
  if (report == nullptr || count > wire::kMaxCommands) return on_dsp(fastrpc::kBadParameter);

  Report result{};  // its own, since the host can write to its arguments at any time
  if (request == nullptr || request->protocol != wire::kProtocol) {
    result.status = Report::kOtherProtocol;
  } else if (count > 0 && commands == nullptr) {
    return on_dsp(fastrpc::kBadParameter);
  } else if (!session.programs.load(*request, commands, count, result)) {
    return on_dsp(fastrpc::kNoMemory);
  } else if (result.status == Report::kBadCommand) {
    debug("hexane: refused command %u, opcode %u", result.command, commands[result.command].opcode);
  }
  *report = result;
  return 0;
}

int run(Session& session, const Argument* arguments) {
  using Position = wire::RunArguments;
  const auto* request = as<wire::Request>(arguments[Position::kRequest]);
  auto* report = as<Report>(arguments[Position::kReport]);
  Program* const program = request != nullptr ? session.programs.find(request->slot) : nullptr;
  if (report == nullptr || program == nullptr) return on_dsp(fastrpc::kBadParameter);
  const uint32_t count = program->count;
  const uint32_t vtcm_bytes = program->bounds.bytes[wire::kVtcm];
  if (vtcm_bytes > wire::kMaxBufferBytes) return on_dsp(fastrpc::kBadParameter);

  const uint32_t microseconds = request->microseconds;
  const uint64_t deadline = microseconds != 0 ? HAP_perf_get_time_us() + microseconds : 0;
  session.power.cast();
  const uint32_t threads = session.workers.reserve(thread_count(request->threads));
  constexpr uint32_t kRingBytes = 1280 << 10;  // for each thread: two tiles of a matrix whose rows have 8,192 bytes
  const Vtcm vtcm(vtcm_bytes, session.dma_works && request->step.valid() ? threads * kRingBytes : 0);
  *report = {};
  report->threads = threads;
  report->got_vtcm = vtcm.granted();
  debug("hexane: %u commands on %u threads; %u bytes of VTCM asked for, granted: %d", count, threads, vtcm_bytes,
        vtcm.granted());
  if (threads == 0 || (vtcm_bytes > 0 && vtcm.data() == nullptr)) return on_dsp(fastrpc::kNoMemory);

  wire::Memory memory;
  memory.step = request->step;
  memory.regions[wire::kVtcm] = {vtcm.data(), vtcm_bytes};
  memory.regions[wire::kInput] = vector_region(arguments[Position::kInput]);
  memory.regions[wire::kOutput] = vector_region(arguments[Position::kOutput]);
  memory.regions[wire::kOldState] = vector_region(arguments[Position::kOldState]);
  memory.regions[wire::kNewState] = vector_region(arguments[Position::kNewState]);
  for (uint32_t buffer = wire::kSpill; buffer < wire::kEndOfConstants; ++buffer) {
    memory.regions[buffer] = session.mappings.find(request->fds[buffer]);
  }
  for (uint32_t frame = 0; frame < program->bounds.frame_count(); ++frame) {
    const auto [data, size] = arguments[Position::kFirstFrame + frame].buffer;
    memory.frames[frame] = {static_cast<const uint8_t*>(data), size, request->frames[frame],
                            program->bounds.frames[frame]};
  }
  if (!program->bounds.admit(memory)) {
    report->status = Report::kOutOfBounds;
    return 0;
  }

  auto* timings = as<wire::Timing>(arguments[Position::kTimings], count * wire::kMaxThreads);
  const auto read_clocks = [&] {
    if (timings == nullptr) return;
    report->cycles = HAP_perf_get_pcycles() - report->cycles;
    report->microseconds = HAP_perf_get_time_us() - report->microseconds;
  };
  Executor executor(program->commands(), count, memory, threads, vtcm.spare(), timings, deadline);
  read_clocks();
  if (!executor.run(session.workers)) report->status = Report::kNoHvx;
  if (executor.timed_out()) report->status = Report::kTimedOut;
  read_clocks();
  report->spin_packets = executor.spin_packets();
  return 0;
}

int enable_dma(Session& session, const Argument* arguments) {
  const auto* mapping = as<wire::Mapping>(arguments[0]);
  auto* answer = as<wire::DmaTest>(arguments[1]);
  if (mapping == nullptr || answer == nullptr) return on_dsp(fastrpc::kBadParameter);
  const wire::Memory::Region region = session.mappings.find(mapping->fd);
  if (region.size < wire::kDmaTestBytes) return on_dsp(fastrpc::kBadParameter);
  const wire::DmaTest result = test_dma(region);
  session.dma_works = result == wire::DmaTest::kPassed;
  *answer = result;
  return 0;
}

int open(fastrpc::Handle& handle) {
  auto* session = static_cast<Session*>(__wrap_memalign(sizeof(uint64_t), sizeof(Session)));
  if (session == nullptr) return on_dsp(fastrpc::kNoMemory);
  *session = {};
  handle = reinterpret_cast<uintptr_t>(session);
  return 0;
}

int invoke(fastrpc::Handle handle, uint32_t scalars, Argument* arguments) {
  if (scalars == fastrpc::kOpen) return open(arguments[2].handle);

  auto* session = reinterpret_cast<Session*>(scalars == fastrpc::kClose ? arguments[0].handle : handle);
  if (session == nullptr) return on_dsp(fastrpc::kInvalidHandle);
  switch (scalars) {
    case wire::kLoad:
      return load(*session, arguments);
    case wire::kUnload: {
      const auto* slot = as<uint32_t>(arguments[0]);
      if (slot == nullptr) return on_dsp(fastrpc::kBadParameter);
      session->programs.unload(*slot);
      return 0;
    }
    case wire::kRun:
      return run(*session, arguments);
    case wire::kTestDma:
      return enable_dma(*session, arguments);
    case wire::kAttach:
    case wire::kDetach: {
      const auto* mapping = as<wire::Mapping>(arguments[0]);
      if (mapping == nullptr) return on_dsp(fastrpc::kBadParameter);
      session->mappings.detach(mapping->fd);
      return scalars == wire::kDetach || session->mappings.attach(*mapping) ? 0 : on_dsp(fastrpc::kNoMemory);
    }
    case wire::kStop:
      session->stop();
      return 0;
    case fastrpc::kClose:
      session->stop();
      __wrap_free(session);
      return 0;
    default:
      return on_dsp(fastrpc::kUnsupported);
  }
}

}  // namespace
}  // namespace hexane::skel

extern "C" [[gnu::visibility("default")]] int hexane_invoke(uint64_t handle, uint32_t scalars,
                                                            hexane::fastrpc::Argument* arguments) {
  const int error = hexane::skel::invoke(handle, scalars, arguments);
  hexane::skel::debug("hexane: call 0x%x returned 0x%x", scalars, error);
  return error;
}
