// The commands of a language model's attention, and the KV cache that they share.
#pragma once

#include <stdint.h>

#include "dsp/wire/decoder.h"

namespace hexane::wire {

// One layer's heads. A row of `input` has the query heads, then the keys', then the values'. A head is twice `pairs`
// vectors, and RoPE rotates each lane of the first half with the same lane of the second.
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

  bool fits(const Memory& memory, bool is_narrow) const;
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
  constexpr uint32_t chunks(uint32_t positions) const { return ceil_div(positions, chunk_blocks() * kLanes); }
};

inline bool Heads::fits(const Memory& memory, bool is_narrow) const {
  const Step step = memory.step;
  return step.valid() && pairs > 0 && pairs <= kMaxPairs && keys > 0 && keys <= queries && queries <= kMaxBlocks &&
         queries % keys == 0 && input.blocks == (queries + 2 * keys) * 2 * pairs &&
         input.can_read(memory, step.tokens) && capacity % kLanes == 0 && capacity <= kMaxContext &&
         uint64_t{step.position} + step.tokens <= capacity &&
         memory.can_read(rope_table, product(capacity, pairs, kVectorBytes)) &&
         (normalises == 0 || norm.can_read(memory, 2 * pairs)) &&
         memory.can_read(cache, product(keys, KvLayout{pairs, is_narrow}.head_bytes(capacity)));
}

// Applies the key norm and RoPE, and appends the tokens' keys and values to the KV cache. Each block that it completes
// is flushed to DDR, where the DMA of later steps finds it.
struct KvAppend {
  static constexpr uint32_t kOpcode = 24;
  static constexpr const char* kName = "KvAppend";
  Heads heads;
  uint32_t is_narrow = 0;

  constexpr KvLayout layout() const { return {heads.pairs, is_narrow != 0}; }
  bool fits(const Memory& memory) const { return is_writable(heads.cache) && heads.fits(memory, is_narrow != 0); }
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

  constexpr KvLayout layout() const { return {heads.pairs, is_narrow != 0}; }
  constexpr bool divides_chunks() const { return partials.blocks != 0; }

  Sharing sharing(Step) const { return Sharing::kStreamed; }
  bool fits(const Memory& memory) const {
    const uint64_t queries = product(memory.step.tokens, heads.queries);
    return heads.fits(memory, is_narrow != 0) && output.blocks == 2 * heads.pairs &&
           output.can_write(memory, queries) &&
           (!divides_chunks() || (partials.blocks == output.blocks &&
                                  partials.can_write(memory, product(queries, layout().chunks(heads.capacity)))));
  }
};

}  // namespace hexane::wire
