#include "dsp/twin/dots.h"

#include <vector>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace hexane::kernels {
namespace {

int16_t number_in(const int32_t* planes, uint32_t index) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(planes);
  return static_cast<int16_t>(bytes[index] | bytes[2 * kLanes + index] << 8);
}

void portable_halves(const uint8_t* vectors, const int32_t* numbers, Word* low, Word* high) {
  const auto* words = reinterpret_cast<const Word*>(vectors);
  for (uint32_t n = 0; n < kLanes; ++n, words += kLanes) {
    for (uint32_t i = 0; i < kLanes; ++i) {
      low[i] += static_cast<int16_t>(words[i]) * static_cast<int16_t>(numbers[n]);
      high[i] += (words[i] >> 16) * (numbers[n] >> 16);
    }
  }
}

void portable_bytes(const uint8_t* vectors, const int32_t* planes, uint32_t count, Word* sums) {
  for (uint32_t n = 0; n < count * kPlaneChannels; ++n) {
    const int16_t number = number_in(planes, n);
    const uint8_t* const bytes = vectors + n / kPlaneChannels * kVectorBytes + n % kPlaneChannels;
    for (uint32_t i = 0; i < kLanes; ++i) sums[i] += bytes[i * kPlaneChannels] * number;
  }
}

void portable_two_bits(const uint8_t* vectors, const int32_t* bytes, uint32_t count, Word* sums) {
  for (uint32_t n = 0; n < count * kPlaneChannels; ++n) {
    const int8_t number = reinterpret_cast<const int8_t*>(bytes)[n];
    const uint8_t* const weights = vectors + n / kPlaneChannels * kVectorBytes + n % kPlaneChannels;
    for (uint32_t output = 0; output < 4; ++output) {
      for (uint32_t i = 0; i < kLanes; ++i)
        sums[output * kLanes + i] += (weights[i * kPlaneChannels] >> 2 * output & 3) * number;
    }
  }
}

#ifdef __x86_64__

constexpr uint32_t kAvxParts = kVectorBytes / sizeof(__m256i);

[[gnu::target("avx2")]] inline __m256i part_of(const void* vector, uint32_t index) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(vector) + index);
}

[[gnu::target("avx2")]] inline void add_to(Word* sums, const __m256i (&terms)[kAvxParts]) {
  for (uint32_t q = 0; q < kAvxParts; ++q)
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(sums) + q, _mm256_add_epi32(part_of(sums, q), terms[q]));
}

// Adds the products of the two signed halves in each lane, and those of `numbers`.
[[gnu::target("avx2")]] inline void add_pairs(__m256i& sums, __m256i halves, int32_t numbers) {
  sums = _mm256_add_epi32(sums, _mm256_madd_epi16(halves, _mm256_set1_epi32(numbers)));
}

[[gnu::target("avx2")]] void avx2_halves(const uint8_t* vectors, const int32_t* numbers, Word* low, Word* high) {
  __m256i sums[2][kAvxParts] = {};
  for (uint32_t n = 0; n < kLanes; ++n, vectors += kVectorBytes) {
    for (uint32_t q = 0; q < kAvxParts; ++q) {
      add_pairs(sums[0][q], part_of(vectors, q), numbers[n] & 0xffff);
      add_pairs(sums[1][q], part_of(vectors, q), numbers[n] & ~0xffff);
    }
  }
  add_to(low, sums[0]);
  add_to(high, sums[1]);
}

[[gnu::target("avx2")]] void avx2_bytes(const uint8_t* vectors, const int32_t* planes, uint32_t count, Word* sums) {
  __m256i terms[kAvxParts] = {};
  for (uint32_t n = 0; n < count; ++n, vectors += kVectorBytes) {
    const int32_t low = planes[n];
    const int32_t high = planes[kLanes / 2 + n];
    const int32_t even = (low & 0x00ff00ff) | (high & 0x00ff00ff) << 8;
    const int32_t odd = (low >> 8 & 0x00ff00ff) | (high & ~0x00ff00ff);
    for (uint32_t q = 0; q < kAvxParts; ++q) {
      add_pairs(terms[q], part_of(vectors, q) & _mm256_set1_epi16(0xff), even);
      add_pairs(terms[q], _mm256_srli_epi16(part_of(vectors, q), 8), odd);
    }
  }
  add_to(sums, terms);
}

[[gnu::target("avx2")]] void avx2_two_bits(const uint8_t* vectors, const int32_t* bytes, uint32_t count, Word* sums) {
  __m256i terms[4][kAvxParts] = {};
  for (uint32_t n = 0; n < count; ++n, vectors += kVectorBytes) {
    for (uint32_t output = 0; output < 4; ++output) {
      for (uint32_t q = 0; q < kAvxParts; ++q) {
        const __m256i weights = _mm256_srli_epi16(part_of(vectors, q), 2 * output) & _mm256_set1_epi8(3);
        add_pairs(terms[output][q], _mm256_maddubs_epi16(weights, _mm256_set1_epi32(bytes[n])), 0x10001);
      }
    }
  }
  for (uint32_t output = 0; output < 4; ++output) add_to(sums + output * kLanes, terms[output]);
}

#endif

}  // namespace

std::span<const DotLoops> dot_loops() {
  static const std::vector<DotLoops> all = [] {
    std::vector<DotLoops> found{{portable_halves, portable_bytes, portable_two_bits}};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) found.push_back({avx2_halves, avx2_bytes, avx2_two_bits});
#endif
    return found;
  }();
  return all;
}

}  // namespace hexane::kernels
