// The calls that the host makes to a skel. Host and skel ship together, so this may change with kProtocol.
#pragma once

#include <stdint.h>

#include "dsp/abi/fastrpc.h"
#include "dsp/abi/os.h"
#include "dsp/wire/program.h"

namespace hexane::wire {

constexpr uint32_t kProtocol = 9;
constexpr uint32_t kMaxMappings = 16;
constexpr int32_t kNoMapping = -1;

struct Mapping {
  int32_t fd;
  uint32_t size;
};

// Has the skel check a program, and keep it in place of any other in the slot.
struct Load {
  uint32_t slot = 0;
  Bounds bounds = {};
};

// What a call may take of the DSP.
struct Resources {
  uint32_t threads = 0;                           // 0 means one for each HVX context
  uint16_t priority = os::kNormalPriority;        // of those threads, and so of the claim to VTCM
  uint16_t corner = os::PowerRequest::kNoCorner;  // to vote for, from this call until another vote or kRest
};

// Has the skel run the program in a slot.
struct Request {
  uint32_t slot = 0;
  Resources resources = {};
  int32_t fds[kEndOfConstants] = {};  // from kSpill on: an attached mapping, or kNoMapping
  Step step = {};
  FrameLayout frames[kMaxFrames] = {};
  uint32_t microseconds = 0;  // after which it starts no further command; 0 is no limit
};

// Has the skel time the DSP itself.
struct Microbenchmark {
  enum Kind : uint32_t { kClock, kL2Fetch, kDma };
  static constexpr uint32_t kPasses = 4;              // over the buffer, in the reported time
  static constexpr uint32_t kPieceBytes = 128 << 10;  // the buffer has a whole number of these
  Kind kind;
  Resources resources;
};

// The first output of every call. FastRPC returns no buffers from a failed call, so a refusal that needs explaining is
// a status here instead.
struct Report {
  enum Status : uint32_t {
    kNotCalled,  // the skel never gives this, but the driver may return success for a call that it did not make
    kDone,
    kBadCommand,
    kOutOfBounds,
    kNoHvx,
    kTimedOut,
    kNoVtcm,
    kDmaStuck,
    kDmaWrong,
  };
  enum Vtcm : uint32_t { kWithheld, kGranted, kYielded };
  Status status = kNotCalled;
  uint32_t command = 0;  // the bad one, or the first to run after VTCM was yielded
  uint32_t threads = 0;
  Vtcm vtcm = kWithheld;
  uint64_t is_vote_refused = 0;
  uint64_t cycles = 0;  // these two are of the commands together, if they were timed
  uint64_t microseconds = 0;
  uint64_t spin_packets = 0;  // that all threads spent waiting, before they slept
};

// One share of a command, in cycles. All zeros if the command had no such share.
struct Timing {
  uint32_t start;  // it wraps
  uint32_t length;
  uint32_t dma_bytes = 0;  // of what the share read from DDR, those that came by DMA
};

constexpr uint32_t kDmaTestBytes = 80 << 10;

// A call's scalars. Its outputs are a Report, and then these.
constexpr uint32_t method(uint32_t number, uint32_t inputs, uint32_t outputs = 0) {
  return fastrpc::Scalars{.method = number, .inputs = inputs, .outputs = 1 + outputs}.word();
}

// In: kProtocol. Any other release's skel fails it.
constexpr uint32_t kGreet = method(9, 1);
// In: memory that is about to be mapped, which the driver cleans from the CPU's cache. This is not part of kAttach,
// where the memory would take the DSP's address space twice.
constexpr uint32_t kClean = method(10, 1);
// In: a Mapping.
constexpr uint32_t kAttach = method(2, 1);
constexpr uint32_t kDetach = method(3, 1);
// In: a Load, the commands.
constexpr uint32_t kLoad = method(6, 2);
// In: a slot.
constexpr uint32_t kUnload = method(7, 1);
// Its arguments are these. Timings are nothing, or Timing[commands][kMaxThreads].
struct RunArguments {
  enum : uint32_t {
    kRequest,
    kInput,
    kOldState,
    kFirstFrame,
    kConstants = kFirstFrame + kMaxFrames,
    kReport = kConstants + kEndOfConstants - kFirstConstants,
    kOutput,
    kNewState,
    kTimings,
    kSpillAndState,
    kCount = kSpillAndState + kFirstConstants - kSpill
  };

  // Where a buffer from kSpill to the last of the constants is passed, if it has no mapping.
  static constexpr uint32_t in_place_of_mapping(uint32_t buffer) {
    return buffer < kFirstConstants ? kSpillAndState + buffer - kSpill : kConstants + buffer - kFirstConstants;
  }
};
constexpr uint32_t kRun = method(4, RunArguments::kReport, RunArguments::kCount - RunArguments::kOutput);
// Out: kDmaTestBytes of shared memory, which it overwrites. The skel uses DMA only once this has passed. It is a call
// of its own because it kills a process that may not run those instructions.
constexpr uint32_t kTestDma = method(8, 0, 1);
// In: a Microbenchmark, and shared memory for it to read.
constexpr uint32_t kMeasure = method(11, 2);
// Withdraws the power vote.
constexpr uint32_t kRest = method(12, 0);
// Releases threads, programs, mappings and the power vote, since the driver does not always send kClose.
constexpr uint32_t kStop = method(5, 0);

}  // namespace hexane::wire
