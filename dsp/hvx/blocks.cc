// Weights are the vectors and activations the scalars of vrmpy, the one form that fits twice in a packet.
#include "dsp/hvx/nibbles.h"
#include "dsp/lanes/tiles.h"

namespace hexane::kernels {
namespace {

using wire::BlockProduct;
using wire::Matrix;

// A vector is loaded for every 128 products of one row, so there is time to spare for the scaling.
template <uint32_t kRows>
[[gnu::always_inline]] inline void add_bytes(const Vector* weights, Progress (&rows)[kRows], uint32_t blocks,
                                             const Lookahead& ahead) {
  constexpr int32_t kUp = 15 - Matrix::kDroppedBits;
  while (blocks > 0) {
    const Vector* next = weights + ahead.distance / kVectorBytes;
    __builtin_HEXAGON_Y5_l2fetch(const_cast<Vector*>(next < ahead.last ? next : ahead.last), ahead.box);
    uint32_t chunk = min(blocks, Lookahead::kBlocks);
    for (blocks -= chunk; chunk > 0; --chunk, weights += Matrix::block_vectors(8)) {
      const Vector scales = weights[2 * Matrix::kSteps];
#pragma unroll
      for (Progress& row : rows) {
        const auto* eights = reinterpret_cast<const uint64_t*>(row.bytes);
        Vector sums[2];
#pragma unroll
        for (uint32_t i = 0; i < 2 * Matrix::kSteps; ++i) {
          const auto four = static_cast<int32_t>(eights[i / 4] >> 32 * (i / 2 % 2));
          sums[i % 2] =
              i < 2 ? Q6_Vw_vrmpy_VubRb(weights[i], four) : Q6_Vw_vrmpyacc_VwVubRb(sums[i % 2], weights[i], four);
        }
        const Vector step = splat(*row.steps);
        const Vector offset = splat(static_cast<int16_t>(*row.steps++) << (4 + kUp));
        row.low += half_times(half_times(Q6_Vw_vaslacc_VwVwR(offset, sums[0], kUp), halves(scales, scales)), step);
        row.high += half_times(half_times(Q6_Vw_vaslacc_VwVwR(offset, sums[1], kUp), scales), step);
        row.bytes += wire::kBlock;
      }
    }
  }
}

template <uint32_t kBits, uint32_t kGroup>
[[gnu::noinline]] void multiply(const BlockProduct& command, const Memory& memory, Share share) {
  const Matrix& matrix = command.matrix;
  const uint32_t blocks = matrix.blocks;
  // One vector more, for a tile's multipliers.
  const uint32_t fetched =
      min(Lookahead::kBlocks * Matrix::block_vectors(kBits) + 1, matrix.tiles * matrix.tile_bytes() / kVectorBytes);
  const Lookahead ahead{fetched * kVectorBytes, fetch_box(fetched),
                        reinterpret_cast<const Vector*>(matrix.tile(memory, matrix.tiles)) - fetched};
  const Tiles tiles(command, memory);
  tiles.for_each<2>(share, [&]<uint32_t kRows>(const Tiles::Place& at) {
    const Vector* weights = reinterpret_cast<const Vector*>(at.tile) + 1;
    Progress rows[kRows];
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row)
      rows[row] = {tiles.below(at, row).bytes, tiles.below(at, row).steps, {}, {}};
    if constexpr (kBits == 8) {
      add_bytes(weights, rows, blocks, ahead);
    } else {
      if (kGroup == 1 || blocks >= kGroup) add_nibbles<kRows, kGroup>(weights, rows, blocks / kGroup, ahead);
      if (blocks % kGroup != 0) add_nibbles<kRows, 1>(weights, rows, blocks % kGroup, ahead);
    }
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row) tiles.store(tiles.below(at, row), &rows[row].low, &rows[row].high);
  });
}

}  // namespace

void run(const BlockProduct& command, const Memory& memory, Share share) {
  if (command.matrix.bits == 8) return multiply<8, 1>(command, memory, share);
  const uint32_t group = command.input.group;
  (group == 1 ? multiply<4, 1> : group == 2 ? multiply<4, 2> : multiply<4, 4>)(command, memory, share);
}

}  // namespace hexane::kernels
