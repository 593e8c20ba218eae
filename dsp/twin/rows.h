// What the decoder's kernels in lanes/ need besides Words: here, a number at a time. dsp/hvx/rows.h says what each
// function does.
#pragma once

#include <numeric>

#include "dsp/twin/words.h"
#include "dsp/wire/decoder.h"

namespace hexane::kernels {

constexpr uint32_t kWordLanes = 1;

using std::min;

inline Word lane_numbers() { return 0; }
inline Word magnitude(Word a) { return a == INT32_MIN ? INT32_MAX : std::abs(a); }
inline Word moved(Word a, Word bits) { return bits >= 0 ? a << bits : a >> -bits; }

// In 32 bits, which vectorises: only the one product that saturates does not fit.
inline Word half_times(Word a, Word b) {
  const Word factor = b >> 16;
  if (a == INT32_MIN && factor == INT16_MIN) return INT32_MAX;
  return (a >> 15) * factor + (((a & 0x7fff) * factor + (1 << 14)) >> 15);
}

inline Word halves(Word low, Word high) { return high << 16 | (low & 0xffff); }
inline int32_t reduced(Word lanes, auto) { return lanes; }
void reduce_both(Word first, Word second, auto, int32_t (&results)[2]) {
  results[0] = first;
  results[1] = second;
}
inline Word partner(const Word* words, uint32_t index, uint32_t bit) { return words[index ^ bit]; }

void fold(uint32_t count, Word* result, auto combine, auto make) {
  std::fill_n(result, kLanes, 0);
  for (uint32_t first = 0; first < count; first += wire::Codes::kSpan) {
    Word blocks[wire::Codes::kSpan * kLanes];
    make(first, blocks);
    for (uint32_t i = 0; i < wire::Codes::kSpan; ++i)
      result[first + i] = std::accumulate(blocks + i * kLanes, blocks + (i + 1) * kLanes, 0, combine);
  }
}

inline void to_bytes(const Word* words, uint8_t* bytes) { std::copy_n(words, kVectorBytes, bytes); }
inline void from_bytes(const uint8_t* bytes, Word* words) { std::copy_n(bytes, kLanes, words); }
inline void scatter(const Word* words, uint32_t count, int32_t* lane) {
  for (uint32_t i = 0; i < count; ++i) lane[i * kLanes] = words[i];
}
inline void prefetch(const void*, uint32_t) {}

}  // namespace hexane::kernels
