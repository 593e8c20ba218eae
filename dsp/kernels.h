// Every kernel has two bodies: one in hvx/, which the skels link, and a portable twin in twin/, which the host links.
// Those in lanes/ are one text, which the skels build for vectors and the host for single numbers.
// Both write the same bytes. A kernel is only ever given a command that fits the memory.
#pragma once

#include "dsp/wire/program.h"

namespace hexane::kernels {

using wire::Memory;
using wire::Share;

void run(const wire::Im2col& command, const Memory& memory, Share share);
void run(const wire::Gemm& command, const Memory& memory, Share share);
void run(const wire::Gemv& command, const Memory& memory, Share share);
void run(const wire::Depthwise& command, const Memory& memory, Share share);
void run(const wire::Add& command, const Memory& memory, Share share);
void run(const wire::Pool& command, const Memory& memory, Share share);
void run(const wire::GlobalPool& command, const Memory& memory, Share share);
void run(const wire::Copy& command, const Memory& memory, Share share);
void run(const wire::Transpose& command, const Memory& memory, Share share);
void run(const wire::Zip& command, const Memory& memory, Share share);
void run(const wire::Lookup& command, const Memory& memory, Share share);
void run(const wire::WideGemm& command, const Memory& memory, Share share);
void run(const wire::Pack& command, const Memory& memory, Share share);
void run(const wire::Lut& command, const Memory& memory, Share share);
void run(const wire::Arithmetic& command, const Memory& memory, Share share);
void run(const wire::Softmax& command, const Memory& memory, Share share);
void run(const wire::Normalise& command, const Memory& memory, Share share);
void run(const wire::Reduce& command, const Memory& memory, Share share);
void run(const wire::WidePool& command, const Memory& memory, Share share);
void run(const wire::Blend& command, const Memory& memory, Share share);
void run(const wire::Embed& command, const Memory& memory, Share share);
void run(const wire::Residual& command, const Memory& memory, Share share);
void run(const wire::BlockGemm& command, const Memory& memory, Share share);
void run(const wire::KvAppend& command, const Memory& memory, Share share);
void run(const wire::Attention& command, const Memory& memory, Share share);
void run(const wire::JoinHeads& command, const Memory& memory, Share share);
void run(const wire::SwiGlu& command, const Memory& memory, Share share);

// Cuts a share out of a grid of vectors. Calls `visit` with each of its lines, and the bytes where its part starts and
// ends.
[[gnu::always_inline]] inline void for_each_part(Share share, uint32_t lines, uint32_t vectors, auto visit) {
  const auto [begin, end] = share.of(lines * vectors);
  for (uint32_t unit = begin, line = begin / vectors; unit < end; ++line) {
    const uint32_t first = unit - line * vectors;
    const uint32_t count = end - unit < vectors - first ? end - unit : vectors - first;
    visit(line, first * wire::kVectorBytes, (first + count) * wire::kVectorBytes);
    unit += count;
  }
}

inline void run(const wire::Command& command, const Memory& memory, Share share) {
  command.visit([&](const auto& kind) { run(kind, memory, share); });
}

}  // namespace hexane::kernels
