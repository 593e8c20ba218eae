// The methods of the probe skel. A call has a block of words in, one of words out, and perhaps a buffer each way.
#pragma once

#include <stdint.h>

namespace hexane::probe {

enum Method : uint32_t {
  // basics.cc
  kIdentify,       // -> the skel's handle, handles opened, handles closed
  kFail,           // code
  kIncrement,      // out = in + 1 -> the two addresses, the first byte that out held
  kPeek,           // address -> a byte
  kPoke,           // address, a byte
  kTouchArgument,  // offset, whether to write the input rather than the output
  kUseStack,       // bytes
  kIllegalInstruction,
  kSpin,          // sets out[0], and never returns
  kDivide,        // in: Operands, out: Quotients
  kDivideFloats,  // in: pairs of doubles, out: their quotient as doubles, then as floats
  kMove,          // to, from, size: memmove within out
  kFill,          // to, size: memset within out
  kLoop,          // iterations of a two-packet loop -> the packets that HAP_perf_get_pcycles saw
  kClock,         // -> microseconds
  // dma.cc
  kStream,    // source, bytes in a copy, copies, how many to keep pending, threads; out: what arrived, if not empty
  kRunSteps,  // source; in: DmaSteps -> what they read, a byte each, the last lowest
  kPollIdle,  // iterations of a loop of dmpoll and pause
  // memory.cc
  kAllocate,  // alignment, size -> address
  kFree,      // address
  kMap,       // fd, size, protection -> address
  kUnmap,     // address, size -> error
  kGet,       // fd -> error, address
  kPut,       // fd -> error
  kClean,     // address, size, operation -> error
  kUseVtcm,   // bytes, least bytes, whether to keep it, offset to read -> granted bytes, that byte, total bytes
  kVote,      // in: a power request -> error
  // threads.cc
  kCreateThread,  // priority, stack bytes, stack misalignment, a byte at offset 40, stack to use -> error, status
  kStartWorkers,  // count
  kRunWorkers,    // iterations for each -> the most that held HVX at once, the contexts
  kStopWorkers,
  kLoopInThread,  // iterations
  kLockHvx,       // mode, whether to keep it -> error
  kWaitForever,
};

constexpr uint32_t kRpcMethod = 2;
constexpr uint64_t kFirstHandle = 0x1234567800000000;

struct Request {
  uint64_t method;
  uint64_t words[5];
};

struct Response {
  uint64_t words[3];
};

// With a DmaQueue, kStepVtcmBytes of VTCM, and two descriptors that copy 128 bytes each, in order, with bypass.
constexpr uint32_t kStepVtcmBytes = 4096;
struct DmaStep {
  enum Action : uint32_t {
    kPush,  // VTCM offset, source offset: 128 bytes
    kPop,
    kPopWithin,  // microseconds; reads whether it came
    kRead,       // VTCM offset
    kWrite,      // source offset, a byte
    kFlushLine,  // source offset
    kToggle,     // a word of the descriptors, of which each has eight; the bits to flip
    kStart,      // a byte offset into the descriptors
    kLink,       // two such offsets
    kPoll,       // reads the status, as do the next two
    kWait,
    kPause,
    kReturn,  // at once, holding everything
  };
  Action action;
  uint32_t first = 0;
  uint32_t second = 0;
};

struct Operands {
  uint64_t a;
  uint64_t b;
};

struct Quotients {
  uint64_t u64[2];
  int64_t i64[2];
  uint32_t u32[2];
  int32_t i32[2];
};

// The host runs this too, as the reference. No divisor's low half may be zero.
inline Quotients divide(Operands operands) {
  const auto [a, b] = operands;
  const auto u = static_cast<uint32_t>(a);
  const auto v = static_cast<uint32_t>(b);
  // Volatile, so that a remainder is not worked out from the quotient.
  const volatile uint64_t same_b = b;
  return {{a / b, a % same_b},
          {static_cast<int64_t>(a) / static_cast<int64_t>(b), static_cast<int64_t>(a) % static_cast<int64_t>(same_b)},
          {u / v, u % static_cast<uint32_t>(same_b)},
          {static_cast<int32_t>(u) / static_cast<int32_t>(v), static_cast<int32_t>(u) % static_cast<int32_t>(same_b)}};
}

}  // namespace hexane::probe
