// The decoder's two hot loops, which the host has in portable C++ and in SIMD.
#pragma once

#include <array>
#include <span>

#include "dsp/wire/decoder.h"

namespace hexane::kernels {

using Lanes = std::array<int32_t, wire::kLanes>;
using LanePair = std::array<Lanes, 2>;

struct BlockLoops {
  // Adds to some rows' totals for a tile, whose first block is at `weights`. The bytes and steps are the first row's.
  void (*tile)(const wire::BlockGemm& command, const uint8_t* weights, const int8_t* bytes, const int32_t* steps,
               std::span<LanePair> totals);
  // As multiply_halves in dsp/hvx/rows.h.
  LanePair (*halves)(const int32_t* vectors, const int32_t* numbers, uint32_t count);
};

// The versions that this processor can run: the portable ones first, and the fastest last.
std::span<const BlockLoops> block_loops();

}  // namespace hexane::kernels
