// The inner loop of BlockGemm for the formats that have a zero point for each block.
#pragma once

#include "dsp/hvx/chunks.h"
#include "dsp/lanes/blocks.h"

namespace hexane::kernels {

// As `unpacked`, but with levels in place of their indices.
template <uint32_t kFormat>
[[gnu::always_inline]] inline Vector weight_bytes(const Vector* block, uint32_t step, uint32_t half) {
  if constexpr (kFormat != wire::Matrix::kNonlinear4) return unpacked<kFormat>(block, step, half);
  // vlut32 reads the even bytes, by five bits of each index. The table repeats, so that the fifth needs no mask.
  struct Table {
    uint16_t entries[kVectorBytes / 2];
  };
  constexpr Table kTable = [] {
    Table table{};
    for (uint32_t i = 0; i < kVectorBytes / 2; ++i) table.entries[i] = wire::Matrix::kLevels[i % 16];
    return table;
  }();
  return Q6_Vb_vlut32_VbVbR_nomatch(block[step] >> 4 * half, __builtin_bit_cast(Vector, kTable), 0);
}

// A block's sums, which are scaled while the next block is multiplied.
template <uint32_t kRows>
struct BlockSums {
  Vector sums[kRows][2] = {};  // in sixteenths
  int32_t steps[kRows] = {};
  Vector scales = {};

  [[gnu::always_inline]] void add_to(HVX_VectorPair (&totals)[kRows]) const {
    const Vector halved = Q6_Vh_vasr_VhR(scales, 1);
    // Over 8 and in Q15, since a step comes with -8 times the sum of its bytes.
    const Vector zero_points = (scales & wire::Matrix::kZeroPointMask * 0x10001) << 9;
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row) {
      const Vector packed = Q6_Vh_vasr_VwVwR(sums[row][1], sums[row][0], 4);
      const Vector offsets = Q6_Vh_vmpy_VhRh_s1_rnd_sat(zero_points, Q6_R_combine_RlRl(steps[row], steps[row]));
      const Vector factors = Q6_Vh_vmpy_VhRh_s1_rnd_sat(halved, Q6_R_combine_RhRh(steps[row], steps[row]));
      totals[row] = Q6_Ww_vmpyacc_WwVhVh(totals[row], Q6_Vh_vadd_VhVh(packed, offsets), factors);
    }
  }
};

// Each vector of weights is unpacked once for all the rows, which are `pitch` bytes apart.
template <uint32_t kFormat, uint32_t kRows>
[[gnu::always_inline]] inline void with_zero_points(const uint8_t* weights, const uint8_t* codes, const int32_t* steps,
                                                    uint32_t pitch, const Chunks& chunks,
                                                    HVX_VectorPair (&totals)[kRows]) {
  using wire::Matrix;
  constexpr uint32_t kEights = wire::kBlock / sizeof(uint64_t);
  const uint32_t steps_pitch = pitch / sizeof(int32_t);
  BlockSums<kRows> pending;
  const uint64_t* rows[kRows];
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    rows[row] = reinterpret_cast<const uint64_t*>(codes + row * pitch);
    totals[row] = HVX_VectorPair{};
  }

  for (uint32_t left = chunks.count, blocks = chunks.first; left > 0; --left, blocks = Chunks::kBlocks) {
    const uint8_t* const next = weights + blocks * Chunks::block_bytes(kFormat);
    if (chunks.last != nullptr) fetch(next < chunks.last ? next : chunks.last, chunks.box);
    do {
      pending.add_to(totals);
      const auto* block = reinterpret_cast<const Vector*>(weights);
      pending.scales = block[Matrix::block_vectors(kFormat) - 1];
#pragma unroll
      for (uint32_t row = 0; row < kRows; ++row) pending.steps[row] = steps[row * steps_pitch];
#pragma unroll
      for (uint32_t i = 0; i < 2 * Matrix::kSteps; ++i) {
        const Vector bytes = weight_bytes<kFormat>(block, i / 2, i % 2);
#pragma unroll
        for (uint32_t row = 0; row < kRows; ++row) {
          const auto four = static_cast<int32_t>(rows[row][i / 4] >> 32 * (i / 2 % 2));
          Vector& sum = pending.sums[row][i % 2];
          sum = i < 2 ? Q6_Vw_vrmpy_VubRb(bytes, four) : Q6_Vw_vrmpyacc_VwVubRb(sum, bytes, four);
        }
      }
#pragma unroll
      for (uint32_t row = 0; row < kRows; ++row) {
        rows[row] += kEights;
        if constexpr (kRows == 1) continue;
        __builtin_prefetch(rows[row] + kEights);
        __builtin_prefetch(steps + row * steps_pitch + kStepsInLine);
      }
      ++steps;
      weights += Chunks::block_bytes(kFormat);
    } while (--blocks > 0);
  }
  pending.add_to(totals);
}

}  // namespace hexane::kernels
