// What the recurrent kernels need besides Words: here, a number at a time. dsp/hvx/gates.h says what each function
// does.
#pragma once

#include "dsp/twin/words.h"
#include "dsp/wire/recurrent.h"

namespace hexane::kernels {

inline void prefetch_tile(const uint8_t*, wire::GateTile) {}

template <uint32_t kVectors>
void gate_sums(const uint8_t* weights, const uint8_t* low_bytes, const uint8_t* high_bytes, uint32_t depth,
               Word* sums) {
  using wire::GateTile;
  constexpr uint32_t kRun = 256;  // steps whose products of 16 by 8 bits add up within 32
  int64_t totals[kVectors][kLanes] = {};
  for (uint32_t first = 0; first < depth; first += kRun) {
    int32_t parts[kVectors][2][kVectorBytes] = {};
    for (uint32_t step = first; step < std::min(depth, first + kRun); ++step) {
      int16_t row[2][kVectorBytes];
      for (uint32_t i = 0; i < kVectorBytes; i += kPlaneChannels) {
        std::copy_n(low_bytes + step * kPlaneChannels, kPlaneChannels, &row[0][i]);
        std::copy_n(high_bytes + step * kPlaneChannels, kPlaneChannels, &row[1][i]);
      }
      for (uint32_t vector = 0; vector < kVectors; ++vector, weights += 2 * kVectorBytes) {
        for (uint32_t i = 0; i < kVectorBytes; ++i) {
          const auto weight =
              static_cast<int16_t>((weights[i] | weights[kVectorBytes + i] << 8) ^ GateTile::kWeightOffset);
          parts[vector][0][i] += weight * row[0][i];
          parts[vector][1][i] += weight * row[1][i];
        }
      }
    }
    for (uint32_t vector = 0; vector < kVectors; ++vector) {
      for (uint32_t i = 0; i < kVectorBytes; ++i)
        totals[vector][i / kPlaneChannels] += parts[vector][0][i] + (int64_t{parts[vector][1][i]} << 8);
    }
  }
  for (uint32_t i = 0; i < kVectors * kLanes; ++i)
    sums[i] = static_cast<Word>(totals[i / kLanes][i % kLanes] >> GateTile::kDroppedBits);
}

inline void store_low_bytes(uint8_t* first, Word values) { *first = static_cast<uint8_t>(values); }

}  // namespace hexane::kernels
