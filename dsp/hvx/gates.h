// What the recurrent kernels need besides Words: here, in HVX.
#pragma once

#include "dsp/hvx/words.h"
#include "dsp/wire/recurrent.h"

namespace hexane::kernels {

inline void prefetch_tile(const uint8_t* start, wire::GateTile tile) {
  constexpr uint32_t kMaxLines = 255;
  const uint64_t width = tile.step_bytes();  // which the headers have too
  fetch(start, width << 32 | width << 16 | min(tile.depth + 1, kMaxLines));
}

// The sums of a tile's weights times a row's stored integers, less their dropped bits. The row is given by byte plane.
// vrmpy has no signed vector operand beside a scalar one, so the weights have an offset, whose part is taken off again.
template <uint32_t kVectors>
[[gnu::noinline]] void gate_sums(const uint8_t* __restrict weights, const uint8_t* __restrict low_bytes,
                                 const uint8_t* __restrict high_bytes, uint32_t depth, Word* __restrict sums) {
  using wire::GateTile;
  const auto* next = reinterpret_cast<const Vector*>(weights);
  const auto* const lows = reinterpret_cast<const uint32_t*>(low_bytes);
  const auto* const highs = reinterpret_cast<const uint32_t*>(high_bytes);
  Vector places[kVectors][3] = {};
#pragma nounroll
  for (uint32_t step = 0; step < depth; ++step) {
#pragma unroll
    for (auto& place : places) {
#pragma unroll
      for (uint32_t byte = 0; byte < 2; ++byte, ++next) {
        place[byte] = Q6_Vuw_vrmpyacc_VuwVubRub(place[byte], *next, lows[step]);
        place[byte + 1] = Q6_Vuw_vrmpyacc_VuwVubRub(place[byte + 1], *next, highs[step]);
      }
    }
  }

  Vector row = word(0);
  for (uint32_t first = 0; first < depth; first += kLanes) {
    const auto lanes = [&](const uint32_t* bytes) {
      return Q6_Vuw_vrmpy_VubRub(*reinterpret_cast<const Vector*>(bytes + first), 0x01010101);
    };
    row = Q6_Vw_condacc_QVwVw(within(lane_numbers(), splat(depth - first)), row, lanes(lows) + (lanes(highs) << 8));
  }
  row = across_lanes(row, [](Vector a, Vector b) { return a + b; });
  const Vector offset = row << (wire::ceil_log2(GateTile::kWeightOffset) - GateTile::kDroppedBits);
#pragma unroll
  for (uint32_t i = 0; i < kVectors; ++i) {
    const Vector lower = Q6_Vuw_vlsr_VuwR(places[i][1] + (places[i][0] >> 8), GateTile::kDroppedBits - 8);
    sums[i] = (places[i][2] << (16 - GateTile::kDroppedBits)) + lower - offset;
  }
}

// Stores the low byte of each lane, in a quarter of a vector.
inline void store_low_bytes(uint8_t* first, Word values) {
  const Vector halves = Q6_Vh_vpacke_VwVw(values, values);
  const auto address = reinterpret_cast<uintptr_t>(first);
  const Mask quarter = Q6_Q_vcmp_eq_VwVw(lane_numbers() >> 3, splat(address % kVectorBytes / kLanes));
  Q6_vmem_QRIV(quarter, vector_at(address), Q6_Vb_vpacke_VhVh(halves, halves));
}

}  // namespace hexane::kernels
