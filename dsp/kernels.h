// Every kernel has two bodies: one in hvx/, which the skels link, and a portable twin in twin/, which the host links.
// Those in lanes/ are one text, which the skels build for vectors and the host for single numbers.
// Both write the same bytes. A kernel is only ever given a command that fits the memory.
#pragma once

#include "dsp/wire/program.h"

namespace hexane::kernels {

using wire::Memory;
using wire::Share;

class DmaQueue;

// Where threads leave their parts of a tile's totals, which BlockGemm's `join` adds up.
struct TileParts {
  uint32_t tiles = 0;  // the matrix's last, that were split
  uint32_t ways = 0;   // into so many parts each
  alignas(wire::kVectorBytes) int32_t totals[wire::kMaxThreads][2 * wire::kLanes];
};

// What a thread gives a streamed command. The default is for one whose inputs are ready, and that has no DMA.
struct Worker {
  // The kernel calls this once, before it reads anything that another command of the step writes.
  void (*await_inputs)(Worker&) = [](Worker&) {};
  Memory::Region ring = {};  // its own VTCM
  DmaQueue* queue = nullptr;
  TileParts* parts = nullptr;
  uint32_t dma_bytes = 0;  // which the kernel adds to
};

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
void run(const wire::WideDepthwise& command, const Memory& memory, Share share);
void run(const wire::Spline& command, const Memory& memory, Share share);
void run(const wire::Affine& command, const Memory& memory, Share share);
void run(const wire::WideGemv& command, const Memory& memory, Share share);
void run(const wire::GlobalMean& command, const Memory& memory, Share share);
void run(const wire::Permute& command, const Memory& memory, Share share);
void run(const wire::Resample& command, const Memory& memory, Share share);
void run(const wire::MixColours& command, const Memory& memory, Share share);
void run(const wire::IntegerArithmetic& command, const Memory& memory, Share share);
void run(const wire::CumSum& command, const Memory& memory, Share share);
void run(const wire::TopK& command, const Memory& memory, Share share);
void run(const wire::Gather& command, const Memory& memory, Share share);
void run(const wire::Scatter& command, const Memory& memory, Share share);
void run(const wire::GridSample& command, const Memory& memory, Share share);
void run(const wire::GateGemm& command, const Memory& memory, Share share);
void run(const wire::Recurrence& command, const Memory& memory, Share share);
void run(const wire::Embed& command, const Memory& memory, Share share);
void run(const wire::Residual& command, const Memory& memory, Share share);
void run(const wire::BlockGemm& command, const Memory& memory, Share share, Worker& worker);
void run(const wire::KvAppend& command, const Memory& memory, Share share);
void run(const wire::Attention& command, const Memory& memory, Share share, Worker& worker);
void run(const wire::JoinHeads& command, const Memory& memory, Share share);
void run(const wire::SwiGlu& command, const Memory& memory, Share share);
void run(const wire::ShortConv& command, const Memory& memory, Share share);
void run(const wire::DeltaRule& command, const Memory& memory, Share share);
void run(const wire::Rotate& command, const Memory& memory, Share share);
void run(const wire::CoarseGemm& command, const Memory& memory, Share share, Worker& worker);
void run(const wire::Shortlist& command, const Memory& memory, Share share);
void run(const wire::HeadGemm& command, const Memory& memory, Share share, Worker& worker);

// What one thread does after all shares of a command, if there is anything.
bool join(const wire::BlockGemm& command, const Memory& memory, TileParts& parts);
bool join(const wire::KvAppend& command, const Memory& memory, TileParts& parts);
bool join(const wire::Attention& command, const Memory& memory, TileParts& parts);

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

// The same for a Permute. Calls `visit` with offsets in the input and the output, some pieces, and how many steps of
// the innermost loop to take from there. Threads divide those steps only if the pieces are too few.
[[gnu::always_inline]] inline void for_each_part(Share share, const wire::Permute& command, auto visit) {
  wire::Loops outer = command.loops;
  const wire::Loop inner = outer.levels[0];
  outer.levels[0] = {};
  const uint32_t all = outer.steps() * command.pieces;
  const bool by_pieces = all >= inner.count;
  const wire::Range steps = by_pieces ? wire::Range{0, inner.count} : share.of(inner.count);
  const auto [begin, end] = by_pieces ? share.of(all) : wire::Range{0, all};
  wire::Walk walk(outer, begin / command.pieces);
  uint32_t first = begin % command.pieces;
  for (uint32_t left = steps.begin < steps.end ? end - begin : 0; left > 0; first = 0, walk.next()) {
    const uint32_t count = left < command.pieces - first ? left : command.pieces - first;
    visit(walk.from + steps.begin * inner.from, walk.to + steps.begin * inner.to, wire::Range{first, first + count},
          steps.end - steps.begin);
    left -= count;
  }
}

// The command must not be idle in this step.
inline void run(const wire::Command& command, const Memory& memory, Share share, Worker& worker) {
  command.visit([&](const auto& kind) {
    if constexpr (requires { run(kind, memory, share, worker); }) {
      run(kind, memory, share, worker);
    } else {
      run(kind, memory, share);
    }
  });
}

template <typename Kind>
concept Joined = requires(const Kind& kind, const Memory& memory, TileParts& parts) { join(kind, memory, parts); };

inline bool has_join(const wire::Command& command) {
  bool result = false;
  command.visit([&]<typename Kind>(const Kind&) { result = Joined<Kind>; });
  return result;
}

// Returns whether there was anything to do.
inline bool join(const wire::Command& command, const Memory& memory, TileParts& parts) {
  bool has_worked = false;
  command.visit([&]<typename Kind>(const Kind& kind) {
    if constexpr (Joined<Kind>) has_worked = join(kind, memory, parts);
  });
  return has_worked;
}

}  // namespace hexane::kernels
