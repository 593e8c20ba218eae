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
                       BlockProduct, Remember, Attend, Join, Gate>;

struct Command {
  uint32_t opcode;
  uint32_t fields[31];

  template <typename Kind>
  static Command from(const Kind& kind) {
    static_assert(sizeof(Kind) <= sizeof(fields) && __has_unique_object_representations(Kind));
    Command command{Kind::kOpcode, {}};
    __builtin_memcpy(command.fields, &kind, sizeof(Kind));
    return command;
  }

  template <typename Kind>
  Kind as() const {
    Kind kind;
    __builtin_memcpy(static_cast<void*>(&kind), fields, sizeof(Kind));
    return kind;
  }

  // Calls `visitor` with the command as its own type, unless the opcode is unknown.
  void visit(auto visitor) const {
    [&]<typename... Kind>(KindList<Kind...>) {
      (void)((opcode == Kind::kOpcode && (visitor(as<Kind>()), true)) || ...);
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

// One thread's part of a command. No result may depend on `count`.
struct Share {
  uint32_t index;
  uint32_t count;

  // No command that fits has more than 2^28 units, so the products cannot overflow.
  constexpr Range of(uint32_t units) const { return {units * index / count, units * (index + 1) / count}; }
};

}  // namespace hexane::wire
