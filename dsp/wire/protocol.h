// The calls that the host makes to a skel. Host and skel ship together, so this may change with kProtocol.
#pragma once

#include <stdint.h>

#include "dsp/abi/fastrpc.h"
#include "dsp/wire/program.h"

namespace hexane::wire {

constexpr uint32_t kProtocol = 7;
constexpr uint32_t kMaxMappings = 16;
constexpr int32_t kNoMapping = -1;

struct Mapping {
  int32_t fd;
  uint32_t size;
};

// Has the skel check a program, and keep it in place of any other in the slot.
struct Load {
  uint32_t protocol = kProtocol;
  uint32_t slot = 0;
  Bounds bounds = {};
};

// Has the skel run the program in a slot.
struct Request {
  uint32_t slot = 0;
  uint32_t threads = 0;               // 0 means one for each HVX context
  int32_t fds[kEndOfConstants] = {};  // from kSpill on: an attached mapping, or kNoMapping
  Step step = {};
  FrameLayout frames[kMaxFrames] = {};
  uint32_t microseconds = 0;  // after which it starts no further command; 0 is no limit
};

// FastRPC returns no buffers from a failed call, so a refusal that needs explaining is a status here instead.
struct Report {
  enum Status : uint32_t { kDone, kOtherProtocol, kBadCommand, kOutOfBounds, kNoHvx, kTimedOut };
  uint32_t status;
  uint32_t command;  // the bad one
  uint32_t threads;
  uint32_t got_vtcm;
  uint64_t cycles;  // these two are of the commands together, if they were timed
  uint64_t microseconds;
  uint64_t spin_packets;  // that all threads spent waiting, before they slept
};

// One share of a command, in cycles. All zeros if the command had no such share.
struct Timing {
  uint32_t start;  // it wraps
  uint32_t length;
  uint32_t dma_bytes = 0;  // of what the share read from DDR, those that came by DMA
};

enum class DmaTest : uint32_t { kPassed, kNoVtcm, kStuck, kWrong };
constexpr uint32_t kDmaTestBytes = 80 << 10;

// In: a Mapping, and the mapped memory itself, so that the driver cleans it from the CPU's cache.
constexpr uint32_t kAttach = fastrpc::Scalars{.method = 2, .inputs = 2}.word();
// In: a Mapping.
constexpr uint32_t kDetach = fastrpc::Scalars{.method = 3, .inputs = 1}.word();
// In: a Load, the commands. Out: a Report.
constexpr uint32_t kLoad = fastrpc::Scalars{.method = 6, .inputs = 2, .outputs = 1}.word();
// In: a slot.
constexpr uint32_t kUnload = fastrpc::Scalars{.method = 7, .inputs = 1}.word();
// Its arguments are these. Timings are nothing, or Timing[commands][kMaxThreads].
struct RunArguments {
  enum : uint32_t {
    kRequest,
    kInput,
    kOldState,
    kFirstFrame,
    kOutput = kFirstFrame + kMaxFrames,
    kNewState,
    kReport,
    kTimings,
    kCount
  };
};
constexpr uint32_t kRun =
    fastrpc::Scalars{
        .method = 4, .inputs = RunArguments::kOutput, .outputs = RunArguments::kCount - RunArguments::kOutput}
        .word();
// In: an attached Mapping of kDmaTestBytes zeros, which it overwrites. Out: a DmaTest. The skel uses DMA only once this
// has passed. It is a call of its own because it kills a process that may not run those instructions.
constexpr uint32_t kTestDma = fastrpc::Scalars{.method = 8, .inputs = 1, .outputs = 1}.word();
// Releases threads, programs, mappings and the power vote, since the driver does not always send kClose.
constexpr uint32_t kStop = fastrpc::Scalars{.method = 5}.word();

}  // namespace hexane::wire
