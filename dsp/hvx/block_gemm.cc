// Weights are the vectors and activations the scalars of vrmpy, the one form that fits twice in a packet.
#include "dsp/hvx/bytes.h"
#include "dsp/hvx/nibbles.h"
#include "dsp/hvx/zero_points.h"
#include "dsp/lanes/streaming.h"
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
[[gnu::always_inline]] inline void multiply_bytes(const Tiles& tiles, const Tiles::Place& at, const Chunks& chunks,
                                                  Vector (&totals)[kRows][2]) {
  const auto* weights = reinterpret_cast<const Vector*>(at.tile) + 1;
  Tiles::Place rows[kRows];
  Pending pending[kRows] = {};
  Vector scales = {};
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    rows[row] = tiles.below(at, row);
    totals[row][0] = totals[row][1] = Vector{};
  }

  for (uint32_t left = chunks.count, blocks = chunks.first; left > 0; --left, blocks = Chunks::kBlocks) {
    const auto* next = reinterpret_cast<const uint8_t*>(weights) + blocks * Chunks::block_bytes(8);
    if (chunks.last != nullptr) fetch(next < chunks.last ? next : chunks.last, chunks.box);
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
        __builtin_prefetch(rows[row].bytes + wire::kBlock);
      }
      scales = weights[2 * Matrix::kSteps];
      weights += Matrix::block_vectors(8);
    } while (--blocks > 0);
  }
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) pending[row].add_to(totals[row], scales);
}

// The loops for several rows fetch each row's codes into L1 as they go, but for its first lines.
template <uint32_t kRows>
[[gnu::always_inline]] inline void prefetch_codes(const Tiles& tiles, const Tiles::Place& at) {
#pragma unroll
  for (uint32_t row = 0; row < kRows; ++row) {
    __builtin_prefetch(tiles.below(at, row).bytes);
    __builtin_prefetch(tiles.below(at, row).bytes + wire::kBlock);
    __builtin_prefetch(tiles.below(at, row).steps);
  }
}

// The totals of the blocks that `chunks` counts, from the one that follows the vector at `at.tile`.
template <uint32_t kFormat, uint32_t kRows>
[[gnu::always_inline]] inline void add_blocks(const Tiles& tiles, const Tiles::Place& at, const Chunks& chunks,
                                              Vector (&totals)[kRows][2]) {
  if constexpr (kFormat == Matrix::kSymmetric8 && kRows == 1) {
    bytes_by_one(at.tile + kVectorBytes, at.bytes, at.steps, chunks, totals[0]);
  } else if constexpr (kFormat == Matrix::kSymmetric8) {
    multiply_bytes<kRows>(tiles, at, chunks, totals);
  } else {
    HVX_VectorPair pairs[kRows];
    if constexpr (Matrix::has_zero_points(kFormat)) {
      with_zero_points<kFormat>(at.tile + kVectorBytes, at.bytes, at.steps, tiles.input_pitch(), chunks, pairs);
    } else if constexpr (kRows == 1) {
      pairs[0] = nibbles_by_one(at.tile + kVectorBytes, at.bytes, at.steps, chunks);
    } else {
      nibbles_by_four(at.tile + kVectorBytes, at.bytes, at.steps, tiles.input_pitch(), chunks, pairs);
    }
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row) {
      totals[row][0] = Q6_V_lo_W(pairs[row]);
      totals[row][1] = Q6_V_hi_W(pairs[row]);
    }
  }
}

template <uint32_t kFormat, uint32_t kMostRows>
[[gnu::always_inline]] inline void multiply_patch(const Tiles& tiles, const Patch& patch, const uint8_t* weights,
                                                  const Chunks& chunks) {
  tiles.for_each<kMostRows>(patch, weights, [&]<uint32_t kRows>(const Tiles::Place& at) __attribute__((always_inline)) {
    Vector totals[kRows][2];
    add_blocks<kFormat, kRows>(tiles, at, chunks, totals);
    if constexpr (kRows > 1) prefetch_codes<kRows>(tiles, tiles.below(at, kRows));
#pragma unroll
    for (uint32_t row = 0; row < kRows; ++row) tiles.store(tiles.below(at, row), &totals[row][0], &totals[row][1]);
  });
}

// For blocks that are read from DDR, from `start` on. It fetches the first chunk.
Chunks fetched_chunks(const Matrix& matrix, const Memory& memory, uint32_t blocks, const uint8_t* start) {
  const uint32_t count = wire::ceil_div(blocks, Chunks::kBlocks);
  // One vector more, for a tile's multipliers.
  const uint32_t fetched = min(Chunks::kBlocks * Matrix::block_vectors(matrix.format) + 1,
                               matrix.tiles * matrix.tile_bytes() / kVectorBytes);
  const uint8_t* const last = matrix.tile(memory, matrix.tiles) - fetched * kVectorBytes;
  fetch(start < last ? start : last, fetch_box(fetched));
  return {count, blocks - (count - 1) * Chunks::kBlocks, fetch_box(fetched), last};
}

// With one row, the tiles that are left once every thread has as many are cut along their blocks, `ways` parts each.
// Sums wrap, so the parts add up to the same bits.
struct Split {
  static constexpr uint32_t kLeastBlocks = 12;  // in a part, for it to repay the join

  Split() = default;
  [[gnu::always_inline]] Split(const Matrix& matrix, uint32_t threads) {
    const uint32_t rest = matrix.tiles - wire::over_threads(matrix.tiles, threads) * threads;
    if (rest == 0 || 2 * rest > threads || matrix.blocks < 2 * kLeastBlocks) return;
    tiles = rest;
    ways = min(wire::over_threads(threads, rest), matrix.blocks / kLeastBlocks);
  }

  uint32_t tiles = 0;
  uint32_t ways = 0;
};

// What one copy brings: a patch's tiles, or one part of a split tile.
struct Piece {
  const uint8_t* start;
  uint32_t bytes;
  Patch patch;
  wire::Range blocks;  // of a part; empty for a patch

  void for_each_run(auto visit) const { visit(start, bytes); }
};

// This share's part of a split tile, with the vector before its blocks, as a whole tile has.
Piece part_of(const Matrix& matrix, const Memory& memory, Split split, uint32_t share) {
  const uint32_t number = wire::over_threads(share, split.ways);
  const uint32_t tile = matrix.tiles - split.tiles + number;
  const wire::Range blocks = Share{share - number * split.ways, split.ways}.of(matrix.blocks);
  const uint32_t block_bytes = Chunks::block_bytes(matrix.format);
  return {matrix.tile(memory, tile) + blocks.begin * block_bytes,
          kVectorBytes + (blocks.end - blocks.begin) * block_bytes,
          {{tile, tile + 1}, {0, 1}},
          blocks};
}

// A step of one token has a copy of its own, which keeps all its variables in registers.
template <uint32_t kFormat, uint32_t kMostRows>
[[gnu::noinline]] void multiply(const BlockGemm& command, const Memory& memory, Share share, Worker& worker) {
  const Matrix& matrix = command.matrix;
  const uint32_t rows = kMostRows == 1 ? 1 : memory.step.rows(command.for_logits);
  const Split split = kMostRows == 1 ? Split(matrix, share.count) : Split();
  const uint32_t tile_bytes = matrix.tile_bytes();
  const uint32_t piece_tiles = Streaming::tiles_in_piece(worker, tile_bytes);
  const Streaming streaming(worker, !is_writable(matrix.start), piece_tiles * tile_bytes);
  const Tiles tiles(command, memory);

  Patches patches(matrix.tiles - split.tiles, rows, share);
  bool has_part = share.index < split.tiles * split.ways;
  const auto next = [&](Piece& piece) __attribute__((always_inline)) {
    if (patches.next(streaming.copies() ? piece_tiles : matrix.tiles, piece.patch)) {
      piece.start = matrix.tile(memory, piece.patch.tiles.begin);
      piece.bytes = (piece.patch.tiles.end - piece.patch.tiles.begin) * tile_bytes;
      piece.blocks = {};
      return true;
    }
    if (!has_part) return false;
    has_part = false;
    piece = part_of(matrix, memory, split, share.index);
    return true;
  };
  streaming.run<Piece>(next, [&](const Piece& piece, const uint8_t* copy) __attribute__((always_inline)) {
    const bool is_part = kMostRows == 1 && piece.blocks.end > 0;
    const uint32_t blocks = is_part ? piece.blocks.end - piece.blocks.begin : matrix.blocks;
    const Chunks chunks =
        copy != nullptr ? Chunks::in_vtcm(blocks) : fetched_chunks(matrix, memory, blocks, piece.start);
    const uint8_t* const weights = copy != nullptr ? copy : piece.start;
    if (!is_part) {
      const Patch patch{piece.patch.tiles, kMostRows == 1 ? wire::Range{0, 1} : piece.patch.rows};
      return multiply_patch<kFormat, kMostRows>(tiles, patch, weights, chunks);
    }
    Tiles::Place at = tiles.first({}, weights);
    at.bytes += piece.blocks.begin * wire::kBlock;
    at.steps += piece.blocks.begin;
    add_blocks<kFormat, 1>(tiles, at, chunks, reinterpret_cast<Vector(&)[1][2]>(worker.parts->totals[share.index]));
    if (share.index > 0) return;
    worker.parts->tiles = split.tiles;
    worker.parts->ways = split.ways;
    for (uint32_t i = 0; i < split.tiles; ++i) prefetch(matrix.tile(memory, matrix.tiles - 1 - i), kVectorBytes);
  });
}

}  // namespace

void run(const BlockGemm& command, const Memory& memory, Share share, Worker& worker) {
  const bool has_one_row = memory.step.rows(command.for_logits) == 1;
  command.matrix.visit([&]<uint32_t kFormat> {
    constexpr uint32_t kMostRows = kFormat == Matrix::kSymmetric8 ? 2 : 4;
    (has_one_row ? multiply<kFormat, 1> : multiply<kFormat, kMostRows>)(command, memory, share, worker);
  });
}

bool join(const BlockGemm& command, const Memory& memory, TileParts& parts) {
  if (parts.tiles == 0) return false;
  const Patch patch{{command.matrix.tiles - parts.tiles, command.matrix.tiles}, {0, 1}};
  const Tiles tiles(command, memory);
  const auto* next = reinterpret_cast<const Vector*>(parts.totals);
  tiles.for_each<1>(patch, command.matrix.tile(memory, patch.tiles.begin), [&]<uint32_t>(const Tiles::Place& at) {
    Vector totals[2] = {};
    for (uint32_t left = parts.ways; left > 0; --left) {
      totals[0] += *next++;
      totals[1] += *next++;
    }
    tiles.store(at, &totals[0], &totals[1]);
  });
  parts.tiles = 0;
  return true;
}

void multiply_tile(const BlockGemm& command, const Memory& memory, uint32_t tile, wire::Range rows,
                   const uint8_t* weights) {
  multiply_patch<8, 2>(Tiles(command, memory), {{tile, tile + 1}, rows}, weights,
                       Chunks::in_vtcm(command.matrix.blocks));
}

}  // namespace hexane::kernels
