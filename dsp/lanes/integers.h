// Reading and writing wire::Integers, and tests on whole Words.
#pragma once

#include "dsp/lanes/maths.h"
#include "dsp/wire/integers.h"

namespace hexane::kernels {

// A mask is -1 where its test holds, and 0 elsewhere.
inline Word negative_mask(Word a) { return a >> 31; }
inline Word nonzero_mask(Word a) { return negative_mask(a | -a); }
inline Word negated_by(Word mask, Word a) { return (a ^ mask) - mask; }

[[gnu::always_inline]] inline Quad load_integers(const wire::Integers& operand, const uint8_t* low) {
  const auto plane = [&](uint32_t byte) { return *reinterpret_cast<const Word*>(low + byte * operand.plane_pitch); };
  Quad values{};
  if (operand.byte_planes > 0) values = widen(plane(0), operand.byte_planes > 1 ? plane(1) : word(0));
  if (operand.byte_planes > 2) {
    const Quad upper = widen(plane(2), plane(3));
    each_channel([&](int c) { values.channel[c] |= upper.channel[c] << 16; });
  }
  each_channel([&](int c) { values.channel[c] -= word(operand.zero_point); });
  return values;
}

[[gnu::always_inline]] inline void store_integers(const wire::Integers& operand, uint8_t* low, Quad values) {
  const auto plane = [&](uint32_t byte) -> Word& { return *reinterpret_cast<Word*>(low + byte * operand.plane_pitch); };
  const Word zero_point = word(operand.zero_point);
  if (operand.byte_planes <= 2) {
    const bool is_wide = operand.byte_planes == 2;
    each_channel([&](int c) { values.channel[c] = smaller(values.channel[c], word(1 << 30)) + zero_point; });
    return narrow(values, 0, word(0), word(is_wide ? -1 : 0x00ff00ff), plane(0), plane(is_wide ? 1 : 0));
  }
  each_channel([&](int c) { values.channel[c] += zero_point; });
  for (uint32_t byte = 0; byte < wire::Integers::kMaxBytePlanes; byte += 2) {
    Quad halves;
    each_channel([&](int c) { halves.channel[c] = values.channel[c] >> 8 * static_cast<int>(byte) & word(0xffff); });
    narrow(halves, 0, word(0), word(-1), plane(byte), plane(byte + 1));
  }
}

}  // namespace hexane::kernels
