// Weights are the vectors and activations the scalars of vrmpy, the one form that fits twice in a packet.
#include "dsp/hvx/bytes.h"
#include "dsp/hvx/nibbles.h"
#include "dsp/lanes/tiles.h"

namespace hexane::kernels {
namespace {

using wire::BlockGemm;
using wire::Matrix;

// One row's sums for a block of 8-bit weights, which are scaled while the next block is multiplied.
struct Pending {
  Vector sums[2];
  int32_t step;

  [[gnu::always_inline]] void add_to(Vector (&totals)[2], Vector scales) const {
    constexpr int32_t kUp = 15 - Matrix::kDroppedBits;
    const Vector offset = splat(static_cast<int16_t>(step) << (4 + kUp));
    totals[0] += half_times(half_times(Q6_Vw_vaslacc_VwVwR(offset, sums[0], kUp), halves(scales, scales)), splat(step));
    totals[1] += half_times(half_times(Q6_Vw_vaslacc_VwVwR(offset, sums[1], kUp), scales), splat(step));
  }
};

template <uint32_t kRows>
[[gnu::always_inline]] inline void multiply_bytes(const Tiles& tiles, const Tiles::Place& at, const Chunks& chunks) {
  const auto* weights = reinterpret_cast<const Vector*>(at.tile) + 1;
  Tiles::Place rows[kRows];
  Pending pending[kRows] = {};
  Vector totals[kRows][2] = {};
  Vector scales = {};
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) rows[row] = tiles.below(at, row);

  for (uint32_t left = chunks.count, blocks = chunks.first; left > 0; --left, blocks = Chunks::kBlocks) {
    const auto* next = reinterpret_cast<const uint8_t*>(weights) + blocks * Chunks::block_bytes(8);
    fetch(next < chunks.last ? next : chunks.last, chunks.box);
    do {
#pragma unroll
      for (uint32_t row = 0; row < kRows; ++row) {
        pending[row].add_to(totals[row], scales);
        const auto* eights = reinterpret_cast<const uint64_t*>(rows[row].bytes);
#pragma unroll
        for (uint32_t i = 0; i < 2 * Matrix::kSteps; ++i) {
          const auto four = static_cast<int32_t>(eights[i / 4] >> 32 * (i / 2 % 2));
          Vector& sum = pending[row].sums[i % 2];
          sum = i < 2 ? Q6_Vw_vrmpy_VubRb(weights[i], four) : Q6_Vw_vrmpyacc_VwVubRb(sum, weights[i], four);
        }
        pending[row].step = *rows[row].steps++;
        rows[row].bytes += wire::kBlock;
      }
      scales = weights[2 * Matrix::kSteps];
      weights += Matrix::block_vectors(8);
    } while (--blocks > 0);
  }
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    pending[row].add_to(totals[row], scales);
    tiles.store(rows[row], &totals[row][0], &totals[row][1]);
  }
}

template <uint32_t kRows>
[[gnu::always_inline]] inline void multiply_nibbles(const Tiles& tiles, const Tiles::Place& at, const Chunks& chunks) {
  HVX_VectorPair totals[kRows];
  if constexpr (kRows == 1) {
    totals[0] = nibbles_by_one(at.tile + kVectorBytes, at.bytes, at.steps, chunks);
  } else {
    nibbles_by_four(at.tile + kVectorBytes, at.bytes, at.steps, tiles.input_pitch(), chunks, totals);
  }
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    const Vector halves[] = {Q6_V_lo_W(totals[row]), Q6_V_hi_W(totals[row])};
    tiles.store(tiles.below(at, row), &halves[0], &halves[1]);
  }
}

// A step of one token has a copy of its own, which keeps all its variables in registers.
template <uint32_t kBits, uint32_t kMostRows>
[[gnu::noinline]] void multiply(const BlockGemm& command, const Memory& memory, Share share) {
  const Matrix& matrix = command.matrix;
  const uint32_t count = wire::ceil_div(matrix.blocks, Chunks::kBlocks);
  // One vector more, for a tile's multipliers.
  const uint32_t fetched =
      min(Chunks::kBlocks * Matrix::block_vectors(kBits) + 1, matrix.tiles * matrix.tile_bytes() / kVectorBytes);
  const Chunks chunks{count, matrix.blocks - (count - 1) * Chunks::kBlocks, fetch_box(fetched),
                      matrix.tile(memory, matrix.tiles) - fetched * kVectorBytes};
  const Tiles tiles(command, memory, share, kMostRows);
  fetch(tiles.first().tile < chunks.last ? tiles.first().tile : chunks.last, chunks.box);
  tiles.for_each<kMostRows>([&]<uint32_t kRows>(const Tiles::Place& at) __attribute__((always_inline)) {
    if constexpr (kBits == 8 && kRows == 1) {
      Vector totals[2];
      bytes_by_one(at.tile + kVectorBytes, at.bytes, at.steps, chunks, totals);
      tiles.store(at, &totals[0], &totals[1]);
    } else if constexpr (kBits == 8) {
      multiply_bytes<kRows>(tiles, at, chunks);
    } else {
      multiply_nibbles<kRows>(tiles, at, chunks);
    }
  });
}

}  // namespace

void run(const BlockGemm& command, const Memory& memory, Share share) {
  const uint32_t rows = memory.step.rows(command.for_logits);
  if (rows == 0) return;
  if (command.matrix.bits == 8) return (rows < 2 ? multiply<8, 1> : multiply<8, 2>)(command, memory, share);
  (rows < 4 ? multiply<4, 1> : multiply<4, 4>)(command, memory, share);
}

}  // namespace hexane::kernels
