// A program is a flat list of equal-sized commands, run in order. Threads split each command into shares.
#pragma once

#include <stdint.h>

#include "dsp/wire/attention.h"
#include "dsp/wire/camera.h"
#include "dsp/wire/commands.h"
#include "dsp/wire/decoder.h"
#include "dsp/wire/depthwise.h"
#include "dsp/wire/elementwise.h"
#include "dsp/wire/head.h"
#include "dsp/wire/hybrid.h"
#include "dsp/wire/indexing.h"
#include "dsp/wire/integers.h"
#include "dsp/wire/moves.h"
#include "dsp/wire/recurrent.h"
#include "dsp/wire/wide.h"

namespace hexane::wire {

template <typename... Kinds>
struct KindList {};

// The one list of kernels: checking, dispatch on every device and the kernel tests all come from it.
using Kinds = KindList<Im2col, Gemm, Gemv, Add, Pool, GlobalPool, Copy, Transpose, Zip, Lookup, WideGemm, Pack, Lut,
                       Arithmetic, Softmax, Normalise, Reduce, WidePool, Blend, Embed, Residual, BlockGemm, KvAppend,
                       Attention, JoinHeads, SwiGlu, Depthwise, Rotate, CoarseGemm, Shortlist, HeadGemm, WideDepthwise,
                       Spline, Affine, WideGemv, GlobalMean, Permute, Resample, MixColours, IntegerArithmetic, CumSum,
                       TopK, Gather, Scatter, GridSample, GateGemm, Recurrence, ShortConv, DeltaRule>;

struct Command {
  uint32_t opcode;
  unsigned char fields[124];  // bytes, so that they may be read in place as any kind

  template <typename Kind>
  static Command from(const Kind& kind) {
    static_assert(sizeof(Kind) <= sizeof(fields) && alignof(Kind) <= alignof(Command) &&
                  __has_unique_object_representations(Kind));
    Command command{Kind::kOpcode, {}};
    __builtin_memcpy(command.fields, &kind, sizeof(Kind));
    return command;
  }

  // Calls `visitor` with the command as its own type, unless the opcode is unknown. With so many kinds clang would not
  // inline this, and every dispatch would pass its arguments through the stack.
  [[gnu::always_inline]] void visit(auto visitor) const { visit(visitor, Kinds{}); }
  template <typename... Kind>
  [[gnu::always_inline]] void visit(auto visitor, KindList<Kind...>) const {
    (void)((opcode == Kind::kOpcode && (visitor(*reinterpret_cast<const Kind*>(fields)), true)) || ...);
  }

  Sharing sharing(Step step) const {
    Sharing result = Sharing::kShared;
    visit([&](const auto& kind) {
      if constexpr (requires { kind.sharing(step); }) result = kind.sharing(step);
    });
    return result;
  }

  bool fits(const Memory& memory) const {
    bool result = false;
    visit([&](const auto& kind) { result = kind.fits(memory); });
    return result;
  }
};

// The limits within which a program's calls stay. Its commands are checked against them once, when it is loaded, and a
// call is then checked against them alone. That is enough because a command's reach never shrinks as a step grows.
struct Bounds {
  uint32_t bytes[kBufferCount] = {};  // the least that each buffer has
  uint32_t logit_row_bytes = 0;       // what kOutput has besides, for each row of logits
  Step largest = {};                  // the most tokens and logits, ending the longest text; zeros if it takes no steps
  FrameShape frames[kMaxFrames] = {};

  constexpr uint64_t bytes_of(uint32_t buffer, uint32_t logits) const {
    return bytes[buffer] + (buffer == kOutput ? uint64_t{logits} * logit_row_bytes : 0);
  }

  constexpr uint32_t frame_count() const {
    uint32_t count = 0;
    while (count < kMaxFrames && frames[count].rows > 0) ++count;
    return count;
  }

  // The index of the first command that is unsafe in some call within the bounds, or `count` if there is none.
  uint32_t first_misfit(const Command* commands, uint32_t count) const {
    // From one row of logits on, both a command's reach and kOutput grow linearly, so checking the most rows and one
    // row covers all between. A step with no logits skips some accesses, and is checked too.
    const uint32_t ends[] = {largest.logits, 0, 1};
    for (uint32_t end = 0; end < 3 && end <= largest.logits; ++end) {
      Memory memory{.step = {largest.position, largest.tokens, ends[end]}};
      for (uint32_t buffer = 0; buffer < kBufferCount; ++buffer) {
        const uint64_t size = bytes_of(buffer, ends[end]);
        memory.regions[buffer].size = size < UINT32_MAX ? size : UINT32_MAX;
      }
      for (uint32_t frame = 0; frame < frame_count(); ++frame) memory.frames[frame].shape = frames[frame];
      uint32_t index = 0;
      while (index < count && commands[index].fits(memory)) ++index;
      count = index;
    }
    return count;
  }

  bool admit(const Memory& memory) const {
    const Step step = memory.step;
    for (uint32_t buffer = 0; buffer < kBufferCount; ++buffer) {
      if (memory.regions[buffer].size < bytes_of(buffer, step.logits)) return false;
    }
    for (uint32_t frame = 0; frame < frame_count(); ++frame) {
      const uint64_t extent = memory.frames[frame].layout.extent(frames[frame]);
      if (extent > kMaxBufferBytes || extent > memory.frames[frame].size) return false;
    }
    return step.valid() == largest.valid() && step.tokens <= largest.tokens && step.logits <= largest.logits &&
           uint64_t{step.position} + step.tokens <= uint64_t{largest.position} + largest.tokens;
  }
};

constexpr uint32_t kMaxCommands = 1U << 20;

struct Range {
  uint32_t begin;
  uint32_t end;
};

// Hexagon has no divide instruction. The estimate is at most one too low.
inline uint32_t over_threads(uint32_t value, uint32_t threads) {
  static constexpr uint32_t kInverses[kMaxThreads] = {UINT32_MAX,     UINT32_MAX / 2, UINT32_MAX / 3, UINT32_MAX / 4,
                                                      UINT32_MAX / 5, UINT32_MAX / 6, UINT32_MAX / 7, UINT32_MAX / 8};
  const uint32_t estimate = uint64_t{value} * kInverses[threads - 1] >> 32;
  return estimate + (value - estimate * threads >= threads ? 1 : 0);
}

// One thread's part of a command. No result may depend on `count`.
struct Share {
  uint32_t index;
  uint32_t count;

  // No command that fits has more than 2^28 units, so the products cannot overflow.
  Range of(uint32_t units) const {
    return {over_threads(units * index, count), over_threads(units * (index + 1), count)};
  }
};

}  // namespace hexane::wire
