#include "dsp/lanes/heads.h"

namespace hexane::kernels {
namespace {

constexpr int32_t kWideBits = 13;

// Rounds a head so that its largest magnitude becomes 127, and adds kByteOffset. Returns its scale, as the cache has
// it.
[[gnu::always_inline]] inline int32_t to_narrow(Row head, Word* result) {
  constexpr Real kPerStep = real((uint64_t{1} << 62) / INT8_MAX, -62);
  const uint32_t largest = head.largest() | 1;
  const int32_t up = kFullBits - bit_width(largest);
  Real step = real(largest, 0) * kPerStep;
  step.mantissa &= ~0xffffU;
  const Real factor = inverse(step);
  const Shift shift(up);
  const Rounder round(factor.exponent + 31 - up);
  for (uint32_t i = 0; i < head.size; ++i)
    result[i] =
        round(half_times(shift(head.words[i]), word(static_cast<int32_t>(factor.mantissa)))) + word(kByteOffset);
  const int64_t exponent = wire::clamp(head.exponent + step.exponent + 31, INT16_MIN, INT16_MAX);
  return static_cast<int32_t>(step.mantissa | static_cast<uint16_t>(exponent));
}

template <wire::KvLayout kLayout>
[[gnu::always_inline]] inline void append(const Heads& heads, const Memory& memory, uint8_t* cache, uint32_t slot,
                                          uint32_t head, uint32_t token) {
  constexpr uint32_t kPairs = kLayout.pairs;
  constexpr uint32_t kHalf = kPairs * kWords;
  const uint32_t lane = slot % kLanes;
  uint8_t* const block = cache + slot / kLanes * kLayout.block_bytes();
  int32_t* const scales = reinterpret_cast<int32_t*>(block) + lane;
  int32_t* const keys = reinterpret_cast<int32_t*>(block + kLayout.keys_offset()) + lane;
  uint8_t* const values = block + kLayout.values_offset();

  Word words[2 * kHalf];
  Word packed[kHalf];
  const Row key = with_rope<kLayout>(heads, memory, token, heads.queries + head, words);
  const Row value = head_of<kPairs>(heads, memory, token, heads.queries + heads.keys + head);
  if constexpr (kLayout.is_narrow) {
    scales[0] = to_narrow(key, words);
    for (uint32_t i = 0; i < kHalf; ++i) packed[i] = halves(words[i], words[kHalf + i]);
    for (uint32_t i = 0; i < kHalf; i += kWords) to_planes(packed + i, packed + i);

    scales[kLanes] = to_narrow(value, words);
    for (uint32_t i = 0; i < 2 * kPairs; ++i)
      store_byte(words + i * kWords, lane % kPlaneChannels,
                 values + (i * kLanes + lane) / kPlaneChannels * kVectorBytes);
    for (uint32_t pair = 0; pair < kPairs; ++pair)
      scatter(packed + pair * kWords, kLanes / 2, keys + pair * kLanes / 2 * kLanes);
  } else {
    scales[0] = pack(key, kWideBits - key.bits(), packed);
    scales[kLanes] =
        pack(value, kWideBits - value.bits(), reinterpret_cast<Word*>(values + lane * kVectorBytes), kLanes * kWords);
    scatter(packed, kPairs * kLanes, keys);
  }
}

template <wire::KvLayout kLayout>
[[gnu::noinline]] void append(const wire::KvAppend& command, const Memory& memory, Share share) {
  const Heads heads = heads_for(command, memory.step);  // a copy, or every store would have it read again
  const wire::KvSpan span(kLayout, heads.capacity, command.positions);
  const uint32_t lap = span.lap_of(memory.step.position);
  for_each_part(share, heads.keys, memory.step.tokens,
                [&](uint32_t head, uint32_t begin, uint32_t end) __attribute__((always_inline)) {
                  uint8_t* const cache = memory.at(heads.cache) + head * kLayout.head_bytes(span.slots);
                  for (uint32_t token = begin / kVectorBytes; token < end / kVectorBytes; ++token)
                    append<kLayout>(heads, memory, cache, span.slot_of(memory.step.position + token, lap), head, token);
                });
}

}  // namespace

void run(const wire::KvAppend& command, const Memory& memory, Share share) {
  with_layout(command.layout(), [&]<wire::KvLayout kLayout>() { append<kLayout>(command, memory, share); });
}

bool join(const wire::KvAppend& command, const Memory& memory, TileParts&) {
  uint32_t first = memory.step.position / kLanes;
  const uint32_t end = (memory.step.position + memory.step.tokens) / kLanes;
  if (first == end || command.heads.cache.buffer == wire::kVtcm) return false;
  const wire::KvLayout layout = command.layout();
  const wire::KvSpan span = command.span();
  while (first < end) {
    const uint32_t block = first % (span.slots / kLanes);
    const uint32_t count = min(end - first, span.slots / kLanes - block);
    for (uint32_t head = 0; head < command.heads.keys; ++head) {
      flush(memory.at(command.heads.cache) + head * layout.head_bytes(span.slots) + block * layout.block_bytes(),
            count * layout.block_bytes());
    }
    first += count;
  }
  return true;
}

}  // namespace hexane::kernels
