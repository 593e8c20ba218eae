// BlockGemm's hot loop, which the host has in portable C++ and in SIMD.
#pragma once

#include <array>
#include <span>

#include "dsp/wire/decoder.h"

namespace hexane::kernels {

using Lanes = std::array<int32_t, wire::kLanes>;
using LanePair = std::array<Lanes, 2>;

// Adds to some rows' totals for a tile, whose first block is at `weights`. The bytes and steps are the first row's.
using TileLoop = void (*)(const wire::BlockGemm& command, const uint8_t* weights, const int8_t* bytes,
                          const int32_t* steps, std::span<LanePair> totals);

// The versions that this processor can run: the portable one first, and the fastest last.
std::span<const TileLoop> tile_loops();

}  // namespace hexane::kernels
