#include "dsp/twin/block_gemm.h"

#include <cstring>
#include <vector>

#include "dsp/lanes/tiles.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace hexane::kernels {
namespace {

using wire::BlockGemm;
using wire::Matrix;

// The sums of a block's low nibbles and of its high ones. Its vectors are `pitch` bytes apart.
LanePair nibble_sums(const uint8_t* weights, uint32_t pitch, const int8_t* bytes) {
  LanePair sums{};
  for (uint32_t step = 0; step < Matrix::kSteps; ++step, weights += pitch, bytes += kPlaneChannels) {
    for (uint32_t i = 0; i < kVectorBytes; ++i) {
      sums[0][i / kPlaneChannels] += (weights[i] & 15) * bytes[i % kPlaneChannels];
      sums[1][i / kPlaneChannels] += (weights[i] >> 4) * bytes[i % kPlaneChannels];
    }
  }
  return sums;
}

// a * b / 2^15 of their upper halves, rounded and saturated.
inline int32_t factor_of(int32_t a, int32_t b) {
  return std::min(((a >> 16) * (b >> 16) + (1 << 14)) >> 15, INT16_MAX);
}

template <auto sums_of>
[[gnu::always_inline]] inline void add_block(uint32_t bits, const uint8_t* block, const int8_t* bytes, int32_t step,
                                             LanePair& totals) {
  const int32_t offset = static_cast<int16_t>(step);
  Lanes scales;
  std::memcpy(&scales, block + (Matrix::block_vectors(bits) - 1) * kVectorBytes, sizeof(scales));
  if (bits == 4) {
    const LanePair sums = sums_of(block, kVectorBytes, bytes);
    for (uint32_t i = 0; i < kLanes; ++i) {
      totals[0][i] += static_cast<int16_t>(sums[0][i] + offset) * factor_of(scales[i] << 16, step);
      totals[1][i] += static_cast<int16_t>(sums[1][i] + offset) * factor_of(scales[i], step);
    }
    return;
  }
  for (uint32_t half = 0; half < 2; ++half) {
    const LanePair sums = sums_of(block + half * kVectorBytes, 2 * kVectorBytes, bytes);
    for (uint32_t i = 0; i < kLanes; ++i) {
      const int32_t sum = sums[0][i] + 16 * (sums[1][i] + offset);
      totals[half][i] += half_times(half_times(sum << (15 - Matrix::kDroppedBits), scales[i] << 16 * (1 - half)), step);
    }
  }
}

template <auto sums_of>
[[gnu::always_inline]] inline LanePair tile_totals(const BlockGemm& command, const uint8_t* weights,
                                                   const int8_t* bytes, const int32_t* steps) {
  const Matrix& matrix = command.matrix;
  LanePair totals{};
  for (uint32_t block = 0; block < matrix.blocks; ++block) {
    add_block<sums_of>(matrix.bits, weights + block * Matrix::block_vectors(matrix.bits) * kVectorBytes,
                       bytes + block * wire::kBlock, steps[block], totals);
  }
  return totals;
}

LanePair portable_tile(const BlockGemm& command, const uint8_t* weights, const int8_t* bytes, const int32_t* steps) {
  return tile_totals<nibble_sums>(command, weights, bytes, steps);
}

LanePair portable_halves(const int32_t* vectors, const int32_t* numbers, uint32_t count) {
  LanePair sums{};
  for (uint32_t n = 0; n < count; ++n, vectors += kLanes) {
    for (uint32_t i = 0; i < kLanes; ++i) {
      sums[0][i] += static_cast<int16_t>(vectors[i]) * static_cast<int16_t>(numbers[n]);
      sums[1][i] += (vectors[i] >> 16) * (numbers[n] >> 16);
    }
  }
  return sums;
}

#ifdef __x86_64__

constexpr uint32_t kQuarters = sizeof(Lanes) / sizeof(__m256i);

// Sixteen products of a nibble and a byte fit 16 bits.
[[gnu::target("avx2")]] inline LanePair avx2_nibble_sums(const uint8_t* weights, uint32_t pitch, const int8_t* bytes) {
  const __m256i nibble = _mm256_set1_epi8(15);
  __m256i sums[2][kQuarters] = {};
  for (uint32_t step = 0; step < Matrix::kSteps; ++step, weights += pitch) {
    int32_t word = 0;
    std::memcpy(&word, bytes + step * kPlaneChannels, sizeof(word));
    const __m256i four = _mm256_set1_epi32(word);
    for (uint32_t q = 0; q < kQuarters; ++q) {
      const __m256i both = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(weights) + q);
      sums[0][q] = _mm256_add_epi16(sums[0][q], _mm256_maddubs_epi16(both & nibble, four));
      sums[1][q] = _mm256_add_epi16(sums[1][q], _mm256_maddubs_epi16(_mm256_srli_epi16(both, 4) & nibble, four));
    }
  }
  for (auto& half : sums) {
    for (__m256i& sum : half) sum = _mm256_madd_epi16(sum, _mm256_set1_epi16(1));
  }
  return std::bit_cast<LanePair>(sums);
}

[[gnu::target("avx2"), gnu::flatten]] LanePair avx2_tile(const BlockGemm& command, const uint8_t* weights,
                                                         const int8_t* bytes, const int32_t* steps) {
  return tile_totals<avx2_nibble_sums>(command, weights, bytes, steps);
}

[[gnu::target("avx2")]] LanePair avx2_halves(const int32_t* vectors, const int32_t* numbers, uint32_t count) {
  __m256i sums[2][kQuarters] = {};
  for (uint32_t n = 0; n < count; ++n, vectors += kLanes) {
    const __m256i low = _mm256_set1_epi32(numbers[n] & 0xffff);
    const __m256i high = _mm256_set1_epi32(numbers[n] & ~0xffff);
    for (uint32_t q = 0; q < kQuarters; ++q) {
      const __m256i both = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(vectors) + q);
      sums[0][q] = _mm256_add_epi32(sums[0][q], _mm256_madd_epi16(both, low));
      sums[1][q] = _mm256_add_epi32(sums[1][q], _mm256_madd_epi16(both, high));
    }
  }
  return std::bit_cast<LanePair>(sums);
}

#endif

}  // namespace

std::span<const BlockLoops> block_loops() {
  static const std::vector<BlockLoops> all = [] {
    std::vector<BlockLoops> found{{portable_tile, portable_halves}};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) found.push_back({avx2_tile, avx2_halves});
#endif
    return found;
  }();
  return all;
}

void multiply_halves(const int32_t* vectors, const int32_t* numbers, uint32_t count, Word* low, Word* high) {
  const LanePair sums = block_loops().back().halves(vectors, numbers, count);
  std::ranges::copy(sums[0], low);
  std::ranges::copy(sums[1], high);
}

void multiply_tile(const BlockGemm& command, const Memory& memory, uint32_t tile, wire::Range rows,
                   const uint8_t* weights) {
  const auto totals_of = block_loops().back().tile;
  const Tiles tiles(command, memory);
  tiles.for_each<1>({{tile, tile + 1}, rows}, weights, [&]<uint32_t>(const Tiles::Place& at) {
    const LanePair totals =
        totals_of(command, at.tile + kVectorBytes, reinterpret_cast<const int8_t*>(at.bytes), at.steps);
    tiles.store(at, totals[0].data(), totals[1].data());
  });
}

void run(const BlockGemm& command, const Memory& memory, Share share, Worker& worker) {
  worker.await_inputs(worker);
  Patches patches(command.matrix.tiles, memory.step.rows(command.for_logits), share);
  for (Patch patch{}; patches.next(1, patch);)
    multiply_tile(command, memory, patch.tiles.begin, patch.rows, command.matrix.tile(memory, patch.tiles.begin));
}

// The twin splits no tile.
void join(const BlockGemm&, const Memory&, Partials&) {}

}  // namespace hexane::kernels
