// How a convolution's outputs are cut up: into shares for the threads, and those into tiles of a few vectors.
#pragma once

#include "dsp/hvx/vector.h"
#include "dsp/kernels.h"

namespace hexane::kernels {

constexpr uint32_t kTileVectors = 4;

// Registers for the operands that a short tile leaves alone, at no cost in instructions.
[[gnu::always_inline]] inline Sums unused_sums() {
  Sums sums;
#pragma unroll
  for (Vector& sum : sums.channel) asm volatile("" : "=v"(sum));
  return sums;
}

// The same vectors of some planes, all in one group.
struct PlaneRun {
  uint32_t group;
  uint32_t plane;
  uint32_t planes;
  uint32_t vector;
  uint32_t vectors;

  // Takes so many planes off its front.
  void advance(uint32_t count) {
    plane += count;
    planes -= count;
  }
};

// A share is a run of tiles in plane order, so that threads read different weights wherever there are enough.
[[gnu::always_inline]] inline void for_each_run(Share share, uint32_t groups, uint32_t group_planes, uint32_t vectors,
                                                auto visit) {
  const uint32_t tiles = wire::ceil_div(vectors, kTileVectors);
  const auto [begin, end] = share.of(groups * group_planes * tiles);
  uint32_t plane = begin / tiles;
  uint32_t tile = begin - plane * tiles;
  uint32_t group = groups == 1 ? 0 : plane / group_planes;
  const uint32_t whole_end = end / tiles;
  for (uint32_t left = end - begin; left > 0; tile = 0) {
    const uint32_t count = min(left, tiles - tile);
    const uint32_t planes = count < tiles ? 1 : min(whole_end, (group + 1) * group_planes) - plane;
    const uint32_t first = tile * kTileVectors;
    visit(PlaneRun{group, plane, planes, first, min(count * kTileVectors, vectors - first)});
    left -= count * planes;
    plane += planes;
    if (plane == (group + 1) * group_planes) ++group;
  }
}

}  // namespace hexane::kernels
