#include "dsp/twin/block_gemm.h"

#include <cstring>
#include <vector>

#include "dsp/lanes/blocks.h"
#include "dsp/lanes/tiles.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace hexane::kernels {
namespace {

using wire::BlockGemm;
using wire::Matrix;

// The sums of a block of 8-bit weights, for an instruction set whose products of two bytes would overflow.
template <auto nibble_sums>
[[gnu::always_inline]] inline LanePair by_nibbles(const uint8_t* weights, const int8_t* bytes) {
  LanePair sums;
  for (uint32_t half = 0; half < 2; ++half) {
    const LanePair parts = nibble_sums(weights + half * kVectorBytes, 2 * kVectorBytes, bytes);
    for (uint32_t i = 0; i < kLanes; ++i) sums[half][i] = parts[0][i] + 16 * parts[1][i];
  }
  return sums;
}

struct Portable {
  // The sums of a block's low nibbles and of its high ones. Its vectors are `pitch` bytes apart.
  static LanePair nibble_sums(const uint8_t* weights, uint32_t pitch, const int8_t* bytes) {
    LanePair sums{};
    for (uint32_t step = 0; step < Matrix::kSteps; ++step, weights += pitch, bytes += kPlaneChannels) {
      for (uint32_t i = 0; i < kVectorBytes; ++i) {
        sums[0][i / kPlaneChannels] += (weights[i] & 15) * bytes[i % kPlaneChannels];
        sums[1][i / kPlaneChannels] += (weights[i] >> 4) * bytes[i % kPlaneChannels];
      }
    }
    return sums;
  }

  static LanePair byte_sums(const uint8_t* weights, const int8_t* bytes) {
    return by_nibbles<nibble_sums>(weights, bytes);
  }
  static void look_up(uint8_t* indices, uint32_t count) { look_up_levels(indices, count); }
};

// a * b / 2^15 of their upper halves, rounded and saturated.
inline int32_t factor_of(int32_t a, int32_t b) {
  return std::min(((a >> 16) * (b >> 16) + (1 << 14)) >> 15, INT16_MAX);
}

// Scales the sum of an output whose scale is the upper half of `scale`.
template <uint32_t kFormat>
[[gnu::always_inline]] inline int32_t scaled(int32_t sum, int32_t scale, int32_t step) {
  int32_t offset = static_cast<int16_t>(step);
  if constexpr (kFormat == Matrix::kSymmetric8)
    return half_times(half_times((sum + 16 * offset) << (15 - Matrix::kDroppedBits), scale), step);
  if constexpr (Matrix::has_zero_points(kFormat)) {
    offset = ((scale >> 16 & Matrix::kZeroPointMask) * offset + 32) >> 6;
    scale >>= 1;
  }
  return static_cast<int16_t>(sum + offset) * factor_of(scale, step);
}

template <typename Simd, uint32_t kFormat>
[[gnu::always_inline]] inline void add_block(const uint8_t* block, const int8_t* bytes, const int32_t* steps,
                                             uint32_t pitch, std::span<LanePair> rows) {
  constexpr bool kHasNibbles = kFormat == Matrix::kSymmetric4 || kFormat == Matrix::kAffine4;
  constexpr bool kUnpacks = !kHasNibbles && kFormat != Matrix::kSymmetric8;
  const auto* words = reinterpret_cast<const int32_t*>(block);
  Lanes scales;
  std::memcpy(&scales, words + (Matrix::block_vectors(kFormat) - 1) * kLanes, sizeof(scales));

  alignas(kVectorBytes) Lanes wide[2 * Matrix::kSteps];
  if constexpr (kUnpacks) {
    for (uint32_t vector = 0; vector < std::size(wide); ++vector) {
      for (uint32_t i = 0; i < kLanes; ++i) wide[vector][i] = unpacked<kFormat>(words + i, vector / 2, vector % 2);
    }
    if constexpr (kFormat == Matrix::kNonlinear4) Simd::look_up(reinterpret_cast<uint8_t*>(wide), sizeof(wide));
    block = reinterpret_cast<const uint8_t*>(wide);
  }
  for (LanePair& totals : rows) {
    const LanePair sums = kHasNibbles ? Simd::nibble_sums(block, kVectorBytes, bytes) : Simd::byte_sums(block, bytes);
    const int32_t step = *steps;
    for (uint32_t i = 0; i < kLanes; ++i) {
      totals[0][i] += scaled<kFormat>(sums[0][i] >> 4 * kUnpacks, scales[i] << 16, step);
      totals[1][i] += scaled<kFormat>(sums[1][i] >> 4 * kUnpacks, scales[i], step);
    }
    bytes += pitch;
    steps += pitch / kVectorBytes * kLanes;
  }
}

template <typename Simd>
[[gnu::always_inline]] inline void add_tile(const BlockGemm& command, const uint8_t* weights, const int8_t* bytes,
                                            const int32_t* steps, std::span<LanePair> totals) {
  command.matrix.visit([&]<uint32_t kFormat>() __attribute__((always_inline)) {
    for (uint32_t block = 0; block < command.matrix.blocks; ++block) {
      add_block<Simd, kFormat>(weights + block * Matrix::block_vectors(kFormat) * kVectorBytes,
                               bytes + block * wire::kBlock, steps + block, command.input.pitch(), totals);
    }
  });
}

#ifdef __x86_64__

constexpr uint32_t kQuarters = sizeof(Lanes) / sizeof(__m256i);

inline int32_t four_at(const int8_t* bytes, uint32_t step) {
  int32_t word = 0;
  std::memcpy(&word, bytes + step * kPlaneChannels, sizeof(word));
  return word;
}

struct Avx2 {
  // Sixteen products of a nibble and a byte fit 16 bits.
  [[gnu::target("avx2")]] static LanePair nibble_sums(const uint8_t* weights, uint32_t pitch, const int8_t* bytes) {
    const __m256i nibble = _mm256_set1_epi8(15);
    __m256i sums[2][kQuarters] = {};
    for (uint32_t step = 0; step < Matrix::kSteps; ++step, weights += pitch) {
      const __m256i four = _mm256_set1_epi32(four_at(bytes, step));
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

  [[gnu::target("avx2")]] static LanePair byte_sums(const uint8_t* weights, const int8_t* bytes) {
    return by_nibbles<nibble_sums>(weights, bytes);
  }

  [[gnu::target("avx2")]] static void look_up(uint8_t* indices, uint32_t count) {
    const __m256i levels =
        _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(Matrix::kLevels)));
    for (__m256i& each : std::span(reinterpret_cast<__m256i*>(indices), count / sizeof(__m256i)))
      each = _mm256_shuffle_epi8(levels, _mm256_srli_epi16(each, 4));
  }
};

// Its vpdpbusd is HVX's vrmpy.
struct Vnni : Avx2 {
  // Of the bits in `mask` of vectors that are `pitch` bytes apart.
  [[gnu::target("avx512vnni")]] static Lanes sums_of(const uint8_t* weights, uint32_t pitch, const int8_t* bytes,
                                                     char mask = -1) {
    __m512i sums[sizeof(Lanes) / sizeof(__m512i)] = {};
    for (uint32_t step = 0; step < Matrix::kSteps; ++step, weights += pitch) {
      const __m512i four = _mm512_set1_epi32(four_at(bytes, step));
      for (size_t i = 0; i < std::size(sums); ++i) {
        const __m512i masked = _mm512_loadu_si512(weights + i * sizeof(__m512i)) & _mm512_set1_epi8(mask);
        sums[i] = _mm512_dpbusd_epi32(sums[i], masked, four);
      }
    }
    return std::bit_cast<Lanes>(sums);
  }

  [[gnu::target("avx512vnni")]] static LanePair nibble_sums(const uint8_t* weights, uint32_t pitch,
                                                            const int8_t* bytes) {
    LanePair sums{sums_of(weights, pitch, bytes, 15), sums_of(weights, pitch, bytes)};
    for (uint32_t i = 0; i < kLanes; ++i) sums[1][i] = (sums[1][i] - sums[0][i]) >> 4;
    return sums;
  }

  [[gnu::target("avx512vnni")]] static LanePair byte_sums(const uint8_t* weights, const int8_t* bytes) {
    return {sums_of(weights, 2 * kVectorBytes, bytes), sums_of(weights + kVectorBytes, 2 * kVectorBytes, bytes)};
  }
};

[[gnu::target("avx2"), gnu::flatten]] void avx2_tile(const BlockGemm& command, const uint8_t* weights,
                                                     const int8_t* bytes, const int32_t* steps,
                                                     std::span<LanePair> totals) {
  add_tile<Avx2>(command, weights, bytes, steps, totals);
}

[[gnu::target("avx512vnni,avx512bw"), gnu::flatten]] void vnni_tile(const BlockGemm& command, const uint8_t* weights,
                                                                    const int8_t* bytes, const int32_t* steps,
                                                                    std::span<LanePair> totals) {
  add_tile<Vnni>(command, weights, bytes, steps, totals);
}

#endif

}  // namespace

std::span<const TileLoop> tile_loops() {
  static const std::vector<TileLoop> all = [] {
    std::vector<TileLoop> found{add_tile<Portable>};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) found.push_back(avx2_tile);
    if (__builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw")) found.push_back(vnni_tile);
#endif
    return found;
  }();
  return all;
}

void multiply_tile(const BlockGemm& command, const Memory& memory, uint32_t tile, wire::Range rows,
                   const uint8_t* weights) {
  constexpr uint32_t kMostRows = 8;  // that share the unpacking of a block
  const auto add_to = tile_loops().back();
  const Tiles tiles(command, memory);
  tiles.for_each<kMostRows>({{tile, tile + 1}, rows}, weights, [&]<uint32_t kRows>(const Tiles::Place& at) {
    std::array<LanePair, kRows> totals{};
    add_to(command, at.tile + kVectorBytes, reinterpret_cast<const int8_t*>(at.bytes), at.steps, totals);
    for (uint32_t row = 0; row < kRows; ++row)
      tiles.store(tiles.below(at, row), totals[row][0].data(), totals[row][1].data());
  });
}

void run(const BlockGemm& command, const Memory& memory, Share share, Worker& worker) {
  worker.await_inputs(worker);
  Patches patches(command.matrix.tiles, memory.step.rows(command.for_logits), share);
  for (Patch patch{}; patches.next(1, patch);)
    multiply_tile(command, memory, patch.tiles.begin, patch.rows, command.matrix.tile(memory, patch.tiles.begin));
}

// The twin splits no tile.
bool join(const BlockGemm&, const Memory&, TileParts&) { return false; }

}  // namespace hexane::kernels
