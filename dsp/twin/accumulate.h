// The inner loop of the twins' matrix products, where the host device spends its time.
#pragma once

#include <array>
#include <span>

#include "dsp/twin/view.h"
#include "dsp/wire/commands.h"

namespace hexane::kernels {

// For one vector of pixels: [output channel][pixel].
using Sums = std::array<std::array<int32_t, kLanes>, kPlaneChannels>;

// Multiplies `depth` vectors, `pitch` bytes apart, by weights [depth][4 outputs][4 inputs].
using Accumulate = Sums (*)(const uint8_t* pixels, size_t pitch, const int8_t* weights, uint32_t depth);

// The versions that this processor can run, the portable one first and the fastest last. All give the same sums.
std::span<const Accumulate> accumulators();

// Of the last vector.
inline Sums with_tail(Sums sums, wire::Tail tail) {
  for (auto& channel : sums) std::fill(channel.begin() + (tail.pixels != 0 ? tail.pixels : kLanes), channel.end(), 0);
  return sums;
}

}  // namespace hexane::kernels
