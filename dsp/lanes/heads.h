// What KvAppend and Attention do to a head on its way in.
#pragma once

#include "dsp/lanes/dots.h"
#include "dsp/lanes/hadamard.h"

namespace hexane::kernels {

using wire::Heads;

constexpr int32_t kByteOffset = 128;  // of a narrow cache's numbers

// Calls `visit` with the layout as a constant: a head's few vectors stay in registers only if the compiler knows how
// many.
[[gnu::always_inline]] inline void with_layout(wire::KvLayout layout, auto visit) {
  static_assert(Heads::kMaxPairs == 4);
  const auto with_pairs = [&]<bool kIsNarrow>() __attribute__((always_inline)) {
    if (layout.pairs == 1) return visit.template operator()<wire::KvLayout{1, kIsNarrow}>();
    if (layout.pairs == 2) return visit.template operator()<wire::KvLayout{2, kIsNarrow}>();
    if (layout.pairs == 3) return visit.template operator()<wire::KvLayout{3, kIsNarrow}>();
    visit.template operator()<wire::KvLayout{4, kIsNarrow}>();
  };
  if (layout.is_narrow) return with_pairs.template operator()<true>();
  with_pairs.template operator()<false>();
}

template <uint32_t kPairs>
[[gnu::always_inline]] inline Row head_of(const Heads& heads, const Memory& memory, uint32_t token, uint32_t index) {
  return Row::at(memory, heads.input, token, 2 * kPairs, index * 2 * kPairs);
}

// A query or a key after its norm, if the model has one, RoPE, and a narrow cache's rotation.
template <wire::KvLayout kLayout>
[[gnu::always_inline]] inline Row with_rope(const Heads& heads, const Memory& memory, uint32_t token, uint32_t index,
                                            Word* result) {
  constexpr uint32_t kHalf = kLayout.pairs * kWords;
  const Row head = head_of<kLayout.pairs>(heads, memory, token, index);
  int32_t exponent = 0;
  if (heads.normalises != 0) {
    exponent = normalised(memory, heads.norm, head, result).exponent;
  } else {
    const int32_t up = kFullBits - head.bits();
    for (uint32_t i = 0; i < 2 * kHalf; ++i) result[i] = Shift(up)(head.words[i]);
    exponent = head.exponent - up;
  }
  const Word* rope_table = memory.at<Word>(heads.rope_table) + (memory.step.position + token) * kHalf;
  for (uint32_t i = 0; i < kHalf; ++i) {
    const Word first = result[i];
    const Word second = result[kHalf + i];
    result[i] = half_times(first, rope_table[i]) - half_times(second, rope_table[i] << 16);
    result[kHalf + i] = half_times(second, rope_table[i]) + half_times(first, rope_table[i] << 16);
  }
  if constexpr (kLayout.is_narrow) {
    for (uint32_t i = 0; i < kHalf; i += kWords) hadamard(result + i, result + kHalf + i);
    exponent += kHadamardExponent;
  }
  return {result, 2 * kHalf, exponent};
}

// Rounds a head, times 2^up, into the halves of words, which are `pitch` Words from one vector to the next. Returns
// their exponent.
[[gnu::always_inline]] inline int32_t pack(Row head, int32_t up, Word* result, uint32_t pitch = kWords) {
  const Rounder round(up);
  const uint32_t half = head.size / 2;
  for (uint32_t i = 0; i < half; ++i)
    result[i / kWords * pitch + i % kWords] = halves(round(head.words[i]), round(head.words[half + i]));
  return head.exponent - up;
}

// The heads, with the table of RoPE that the step asks for.
[[gnu::always_inline]] inline Heads heads_for(const auto& command, wire::Step step) {
  Heads heads = command.heads;
  if (step.is_long != 0 && command.positions.has_long_rope != 0) [[unlikely]]
    heads.rope_table.offset += heads.rope_table_bytes();
  return heads;
}

}  // namespace hexane::kernels
