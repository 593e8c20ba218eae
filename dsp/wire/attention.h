// The commands of a language model's attention, and the KV cache that they share.
#pragma once

#include <stdint.h>

#include "dsp/wire/decoder.h"

namespace hexane::wire {

// One layer's heads. A row of `input` starts with the query heads, then the keys', then the values'. A head is twice
// `pairs` vectors, and RoPE rotates each lane of the first half with the same lane of the second.
struct Heads {
  static constexpr uint32_t kMaxPairs = 4;

  Rows input;
  uint32_t queries;
  uint32_t keys;
  uint32_t pairs;
  Address rope_table;  // [capacity][pairs] vectors: a cosine above a sine, in Q15
  uint32_t normalises;
  Norm norm;  // of the queries or the keys, whichever the command applies RoPE to
  Address cache;
  uint32_t capacity;

  constexpr uint32_t rope_table_bytes() const { return product(capacity, pairs, kVectorBytes); }
};

// How a layer takes positions, where that is not in the plainest way.
struct Positions {
  uint32_t window = 0;         // if not 0, a token sees only so many, its own included
  uint32_t slots = 0;          // the cache is then a ring of so many, which are whole chunks
  uint32_t has_long_rope = 0;  // if not 0, a second table follows the first
};

// The layout of a KV cache. For each head it has blocks of 32 positions: a vector of the keys' scales and one of the
// values', with a position in each lane; then the keys, likewise; and then the values, with a channel in each lane.
//
// With 16 bits, a word has the same channel of a head's two halves, as 13-bit numbers, and a scale is an exponent.
//
// A narrow cache has bytes, which are 128 more than their numbers. A word has four channels of a key, or four positions
// of a value, and a scale is a Q15 mantissa above a 16-bit exponent. Keys and queries are rotated by a Hadamard matrix,
// which spreads their outliers and leaves their products the same.
struct KvLayout {
  uint32_t pairs;
  bool is_narrow;

  constexpr uint32_t keys_bytes() const { return pairs * kLanes * kVectorBytes / (is_narrow ? 2 : 1); }
  constexpr uint32_t keys_offset() const { return 2 * kVectorBytes; }
  constexpr uint32_t values_offset() const { return keys_offset() + keys_bytes(); }
  constexpr uint32_t block_bytes() const { return values_offset() + keys_bytes(); }
  constexpr uint32_t head_bytes(uint32_t capacity) const { return capacity / kLanes * block_bytes(); }

  // Attention takes the blocks in chunks, which are small enough for L2 to keep one for each thread.
  constexpr uint32_t chunk_blocks() const { return keys_bytes() <= kLanes * kVectorBytes ? 16 : 8; }
};

// Where a text's positions are in a KV cache, and the chunks that they fall into. Chunks count from the start of the
// text, so a token's result does not depend on the step that it is in.
struct KvSpan {
  constexpr KvSpan(KvLayout layout, uint32_t capacity, Positions positions)
      : window(positions.window != 0 ? positions.window : kMaxContext),
        slots(positions.window != 0 ? positions.slots : capacity),
        // A short window has short chunks, so that its ring is little longer, and every thread has some.
        chunk_bits(window <= 1024 ? 7 : __builtin_ctz(layout.chunk_blocks() * kLanes)),
        most_chunks(chunk_of(window < capacity ? window + chunk_size() - 2 : capacity - 1) + 1) {}

  uint32_t window;
  uint32_t slots;
  uint32_t chunk_bits;
  uint32_t most_chunks;  // that one token sees

  constexpr uint32_t chunk_size() const { return 1U << chunk_bits; }
  constexpr uint32_t chunk_of(uint32_t position) const { return position >> chunk_bits; }
  // A step is within two laps of the ring, so it takes only one division: for the start of the first.
  constexpr uint32_t lap_of(uint32_t position) const { return position < slots ? 0 : position - position % slots; }
  constexpr uint32_t slot_of(uint32_t position, uint32_t lap) const {
    return position - lap - (position - lap < slots ? 0 : slots);
  }
  constexpr uint32_t first_seen(uint32_t position) const { return position < window ? 0 : position + 1 - window; }

  // How many chunks the tokens see, and the positions of one of those from the start of the first block that they see.
  constexpr uint32_t chunks(uint32_t position, uint32_t tokens) const {
    return chunk_of(position + tokens - 1) - chunk_of(first_seen(position)) + 1;
  }
  struct Part {
    uint32_t begin;
    uint32_t end;
  };
  constexpr Part part(uint32_t position, uint32_t tokens, uint32_t index) const {
    const uint32_t start = (chunk_of(first_seen(position)) + index) << chunk_bits;
    const uint32_t end = start + chunk_size();
    return {index == 0 ? first_seen(position) / kLanes * kLanes : start,
            end < position + tokens ? end : position + tokens};
  }
};

// What KvAppend and Attention both need.
inline bool fit(const Heads& heads, KvLayout layout, Positions positions, const Memory& memory) {
  const auto [input, queries, keys, pairs, rope_table, normalises, norm, cache, capacity] = heads;
  const Step step = memory.step;
  const KvSpan span(layout, capacity, positions);
  const bool keeps_window = span.slots >= capacity || span.slots >= uint64_t{span.window} - 1 + step.tokens;
  return step.valid() && pairs > 0 && pairs <= Heads::kMaxPairs && keys > 0 && keys <= queries &&
         queries <= kMaxBlocks && queries % keys == 0 && input.blocks >= (queries + 2 * keys) * 2 * pairs &&
         input.can_read(memory, step.tokens) && capacity % kLanes == 0 && capacity <= kMaxContext &&
         uint64_t{step.position} + step.tokens <= capacity && span.window <= kMaxContext && span.slots <= kMaxContext &&
         keeps_window && (positions.window == 0 || span.slots % span.chunk_size() == 0) &&
         memory.can_read(rope_table, product(heads.rope_table_bytes(), positions.has_long_rope != 0 ? 2 : 1)) &&
         (normalises == 0 || norm.can_read(memory, 2 * pairs)) &&
         memory.can_read(cache, product(keys, layout.head_bytes(span.slots)));
}

// Applies the key norm and RoPE, and appends the tokens' keys and values to the KV cache. Each block that it completes
// is flushed to DDR, where the DMA of later steps finds it.
struct KvAppend {
  static constexpr uint32_t kOpcode = 24;
  static constexpr const char* kName = "KvAppend";
  Heads heads;
  uint32_t is_narrow = 0;
  Positions positions = {};

  constexpr KvLayout layout() const { return {heads.pairs, is_narrow != 0}; }
  constexpr KvSpan span() const { return {layout(), heads.capacity, positions}; }
  bool fits(const Memory& memory) const { return is_writable(heads.cache) && fit(heads, layout(), positions, memory); }
};

// Applies the query norm and RoPE, and attends causally over the KV cache, which must already hold the tokens' keys.
// A chunk is read once for all the queries that share it. Each chunk has a softmax of its own, and their results are
// merged in order, as in FlashAttention.
struct Attention {
  static constexpr uint32_t kOpcode = 25;
  static constexpr const char* kName = "Attention";
  Heads heads;
  Real scale;   // of the scores, as powers of two
  Rows output;  // one for each token and head
  uint32_t is_narrow = 0;
  // If it has blocks, threads divide the chunks and not the queries, and this has a row for each token, head and chunk.
  Rows partials = {};
  Positions positions = {};

  constexpr KvLayout layout() const { return {heads.pairs, is_narrow != 0}; }
  constexpr KvSpan span() const { return {layout(), heads.capacity, positions}; }
  constexpr bool divides_chunks() const { return partials.blocks != 0; }

  Sharing sharing(Step) const { return Sharing::kStreamed; }
  bool fits(const Memory& memory) const {
    const uint64_t queries = product(memory.step.tokens, heads.queries);
    return fit(heads, layout(), positions, memory) && output.blocks == 2 * heads.pairs &&
           output.can_write(memory, queries) &&
           (!divides_chunks() ||
            (partials.blocks == output.blocks && partials.can_write(memory, product(queries, span().most_chunks))));
  }
};

}  // namespace hexane::wire
