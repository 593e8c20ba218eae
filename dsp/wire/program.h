// A program is a flat list of equal-sized commands, run in order. Threads split each command into shares.
#pragma once

#include <stdint.h>

#include "dsp/wire/commands.h"
#include "dsp/wire/decoder.h"
#include "dsp/wire/moves.h"
#include "dsp/wire/wide.h"

namespace hexane::wire {

template <typename... Kinds>
struct KindList {};

// The one list of kernels: checking, dispatch on every device and the kernel tests all come from it.
using Kinds = KindList<Patches, Gemm, Gemv, Add, Pool, GlobalPool, Relayout, Copy, Transpose, Zip, Lookup, Product,
                       Pack, Table, Arithmetic, Softmax, Normalise, Reduce, WidePool, Blend, Embed, Residual,
                       BlockProduct, Remember, Attend, Join, Gate, Depthwise>;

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

  // Calls `visitor` with the command as its own type, unless the opcode is unknown.
  void visit(auto visitor) const {
    [&]<typename... Kind>(KindList<Kind...>) {
      (void)((opcode == Kind::kOpcode && (visitor(*reinterpret_cast<const Kind*>(fields)), true)) || ...);
    }(Kinds{});
  }

  bool fits(const Memory& memory) const {
    bool result = false;
    visit([&](const auto& kind) { result = kind.fits(memory); });
    return result;
  }
};

// The index of the first command that is unsafe to run, or `count` if there is none.
inline uint32_t first_misfit(const Command* commands, uint32_t count, const Memory& memory) {
  uint32_t index = 0;
  while (index < count && commands[index].fits(memory)) ++index;
  return index;
}

constexpr uint32_t kMaxThreads = 8;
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
