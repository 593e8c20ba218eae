// What attention and the two-stage head need besides Words: here, on the host. dsp/hvx/dots.h says what each function
// does.
#pragma once

#include <array>
#include <cstring>
#include <span>

#include "dsp/twin/rows.h"

namespace hexane::kernels {

// The hot loops, each of which adds to the sums of a vector's lanes.
struct DotLoops {
  void (*halves)(const uint8_t* vectors, const int32_t* numbers, Word* low, Word* high);
  void (*bytes)(const uint8_t* vectors, const int32_t* planes, uint32_t count, Word* sums);
  void (*two_bits)(const uint8_t* vectors, const int32_t* bytes, uint32_t count, Word* sums);  // of four vectors
};

// The versions that this processor can run: the portable ones first, and the fastest last.
std::span<const DotLoops> dot_loops();

template <typename T>
const T* in_memory(const void* numbers) {
  return static_cast<const T*>(numbers);
}

class HalfSums {
 public:
  void add(const uint8_t* vectors, const int32_t* numbers) { dot_loops().back().halves(vectors, numbers, low_, high_); }
  Word low(uint32_t lane) const { return low_[lane]; }
  Word high(uint32_t lane) const { return high_[lane]; }
  Word total(uint32_t lane) const { return low_[lane] + high_[lane]; }

 private:
  Word low_[kLanes] = {};
  Word high_[kLanes] = {};
};

inline void to_planes(const Word* halves, Word* planes) {
  std::array<uint8_t, kVectorBytes> bytes{};
  for (uint32_t plane = 0; plane < 4; ++plane) {
    for (uint32_t i = 0; i < kLanes; ++i) bytes[plane * kLanes + i] = halves[i] >> (plane % 2 * 16 + plane / 2 * 8);
  }
  std::memcpy(planes, &bytes, sizeof(bytes));
}

class ByteSums {
 public:
  template <uint32_t kVectors>
  void add(const uint8_t* vectors, const int32_t* planes) {
    dot_loops().back().bytes(vectors, planes, kVectors, sums_);
  }
  Word total(uint32_t lane) const { return sums_[lane]; }

 private:
  Word sums_[kLanes] = {};
};

inline void store_byte(const Word* words, uint32_t byte, uint8_t* to) {
  for (uint32_t i = 0; i < kLanes; ++i) to[i * sizeof(Word) + byte] = words[i];
}

inline void prefetch_rows(const void*, uint32_t, uint32_t, uint32_t) {}
inline void flush(const void*, uint32_t) {}

inline void multiply_two_bits(const uint8_t* weights, const int32_t* bytes, uint32_t blocks, const uint8_t*,
                              Word* results) {
  std::fill_n(results, 4 * kLanes, 0);
  dot_loops().back().two_bits(weights, bytes, blocks * wire::Matrix::kSteps, results);
}

inline void transpose_pairs(const uint8_t* const (&rows)[16], uint32_t offset, uint8_t* to) {
  constexpr uint32_t kPair = 2 * sizeof(Word);
  for (uint32_t row = 0; row < 16; ++row) {
    for (uint32_t i = 0; i < 16; ++i)
      std::memcpy(to + i * kVectorBytes + row * kPair, rows[row] + offset + i * kPair, kPair);
  }
}

}  // namespace hexane::kernels
