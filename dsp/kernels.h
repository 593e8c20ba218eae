// Every kernel has two bodies: one in hvx/, which the skels link, and a portable twin in twin/, which the host links.
// Both write the same bytes. A kernel is only ever given a command that fits the memory.
#pragma once

#include "dsp/wire/program.h"

namespace hexane::kernels {

using wire::Memory;
using wire::Share;

void run(const wire::Patches& command, const Memory& memory, Share share);
void run(const wire::Gemm& command, const Memory& memory, Share share);
void run(const wire::Gemv& command, const Memory& memory, Share share);
void run(const wire::Add& command, const Memory& memory, Share share);
void run(const wire::Pool& command, const Memory& memory, Share share);
void run(const wire::GlobalPool& command, const Memory& memory, Share share);

// This one moves single bytes, and serves as its own twin.
inline void run(const wire::Relayout& command, const Memory& memory, Share share) {
  if (share.index != 0) return;
  const uint8_t* input = memory.at(command.input);
  uint8_t* output = memory.at(command.output);
  wire::Cursor from(command.from, command.from.vectors());
  wire::Cursor to(command.to, command.to.vectors());
  for (uint32_t left = command.from.pixels() * command.from.channels; left > 0; --left) {
    output[to.next()] = input[from.next()];
  }
}

inline void run(const wire::Command& command, const Memory& memory, Share share) {
  command.visit([&](const auto& kind) { run(kind, memory, share); });
}

}  // namespace hexane::kernels
