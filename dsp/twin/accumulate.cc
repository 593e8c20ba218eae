#include "dsp/twin/accumulate.h"

#include <cstring>
#include <vector>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace hexane::kernels {
namespace {

constexpr uint32_t kStepBytes = kPlaneChannels * kPlaneChannels;

Sums portable(const uint8_t* pixels, size_t pitch, const int8_t* weights, uint32_t depth) {
  Sums sums{};
  for (; depth > 0; --depth, pixels += pitch) {
    for (auto& channel : sums) {
      for (uint32_t pixel = 0; pixel < kLanes; ++pixel) {
        for (uint32_t k = 0; k < kPlaneChannels; ++k) channel[pixel] += pixels[pixel * kPlaneChannels + k] * weights[k];
      }
      weights += kPlaneChannels;
    }
  }
  return sums;
}

#ifdef __x86_64__

int32_t four_weights(const int8_t* weights, uint32_t channel) {
  int32_t word = 0;
  std::memcpy(&word, weights + channel * kPlaneChannels, sizeof(word));
  return word;
}

// AVX2's multiply of bytes can saturate, so even and odd bytes are multiplied apart, as 16 bits.
[[gnu::target("avx2")]] Sums with_avx2(const uint8_t* pixels, size_t pitch, const int8_t* weights, uint32_t depth) {
  Sums result;
  for (uint32_t first = 0; first < kLanes; first += sizeof(__m256i) / sizeof(int32_t)) {
    __m256i sums[kPlaneChannels] = {};
    for (size_t step = 0; step < depth; ++step) {
      const __m256i bytes =
          _mm256_loadu_si256(reinterpret_cast<const __m256i*>(pixels + step * pitch + first * kPlaneChannels));
      const __m256i even = _mm256_and_si256(bytes, _mm256_set1_epi16(0xff));
      const __m256i odd = _mm256_srli_epi16(bytes, 8);
      for (uint32_t c = 0; c < kPlaneChannels; ++c) {
        const __m256i four = _mm256_set1_epi32(four_weights(weights + step * kStepBytes, c));
        sums[c] = _mm256_add_epi32(sums[c], _mm256_madd_epi16(even, _mm256_srai_epi16(_mm256_slli_epi16(four, 8), 8)));
        sums[c] = _mm256_add_epi32(sums[c], _mm256_madd_epi16(odd, _mm256_srai_epi16(four, 8)));
      }
    }
    for (uint32_t c = 0; c < kPlaneChannels; ++c)
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(&result[c][first]), sums[c]);
  }
  return result;
}

// vpdpbusd is vrmpy, half a vector at a time.
[[gnu::target("avx512vnni")]] Sums with_vnni(const uint8_t* pixels, size_t pitch, const int8_t* weights,
                                             uint32_t depth) {
  __m512i sums[kPlaneChannels][2] = {};
  for (; depth > 0; --depth, pixels += pitch, weights += kStepBytes) {
    for (uint32_t c = 0; c < kPlaneChannels; ++c) {
      for (uint32_t half = 0; half < 2; ++half) {
        sums[c][half] = _mm512_dpbusd_epi32(sums[c][half], _mm512_loadu_si512(pixels + half * sizeof(__m512i)),
                                            _mm512_set1_epi32(four_weights(weights, c)));
      }
    }
  }
  Sums result;
  std::memcpy(&result, sums, sizeof(result));
  return result;
}

#endif

}  // namespace

std::span<const Accumulate> accumulators() {
  static const std::vector<Accumulate> all = [] {
    std::vector<Accumulate> found{portable};
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) found.push_back(with_avx2);
    if (__builtin_cpu_supports("avx512vnni")) found.push_back(with_vnni);
#endif
    return found;
  }();
  return all;
}

}  // namespace hexane::kernels
