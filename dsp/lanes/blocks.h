// Reading the weights of a Matrix's block as bytes.
#pragma once

#include "dsp/wire/decoder.h"

namespace hexane::kernels {

// The stored weights of four inputs, for one half of the outputs, with their bits at the top of each byte. `block`
// points to its first vector, or to one lane of that; `pitch` leads to the next.
template <uint32_t kFormat, typename Lanes>
[[gnu::always_inline]] inline Lanes unpacked(const Lanes* block, uint32_t step, uint32_t half,
                                             uint32_t pitch = wire::kVectorBytes / sizeof(Lanes)) {
  constexpr int32_t kEachByte = 0x01010101;
  constexpr uint32_t kExtra = wire::Matrix::bits(kFormat) - 4;
  if constexpr (kFormat == wire::Matrix::kSymmetric8) return block[(2 * step + half) * pitch];
  Lanes bytes = block[step * pitch] << 4 * (1 - half) & ~(15 * kEachByte);
  if constexpr (kExtra == 1 || kExtra == 2) {
    constexpr uint32_t kLowest = 4 - kExtra;
    const uint32_t bit = (2 * step + half) * kExtra;
    const Lanes extra = block[(wire::Matrix::kSteps + bit / 8) * pitch];
    const Lanes moved = bit % 8 < kLowest ? extra << (kLowest - bit % 8) : extra >> (bit % 8 - kLowest);
    bytes |= moved & (16 - (1 << kLowest)) * kEachByte;
  }
  return bytes;
}

// Replaces unpacked indices by their levels.
inline void look_up_levels(uint8_t* bytes, uint32_t count) {
  for (uint32_t i = 0; i < count; ++i) bytes[i] = wire::Matrix::kLevels[bytes[i] >> 4];
}

}  // namespace hexane::kernels
