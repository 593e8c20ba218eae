// The commands of a hybrid language model's layers that have recurrent state in place of a KV cache. Each has that
// state in Slots::kCount slots, end to end, and Memory::step says which it reads and writes.
#pragma once

#include <stdint.h>

#include "dsp/wire/decoder.h"

namespace hexane::wire {

// A causal depthwise convolution along the tokens. Its channels are in parts, such as heads, each of which gets a row
// of its own for each token. A slot has the last `taps - 1` inputs of each part, as such rows.
struct ShortConv {
  static constexpr uint32_t kOpcode = 49;
  static constexpr const char* kName = "ShortConv";
  static constexpr uint32_t kMaxTaps = 8;
  static constexpr uint32_t kMaxPartBlocks = 8;
  static constexpr uint32_t kUsualPartBlocks = 4;  // as in heads of 128, for which it is fastest

  Rows input;             // starts with the parts
  uint32_t first_factor;  // if not 0, those are first multiplied by the blocks from this one on
  uint32_t parts;
  uint32_t taps;
  Address weights;  // a row: all channels for each tap, the oldest first
  Address bias;     // a row
  uint32_t has_bias;
  uint32_t applies_silu;
  Address slots;
  Rows output;

  constexpr uint32_t blocks() const { return parts * output.blocks; }
  constexpr uint32_t slot_bytes() const { return product(parts, taps - 1, output.pitch()); }

  bool fits(const Memory& memory) const {
    const uint32_t tokens = memory.step.tokens;
    return memory.step.valid() && parts <= kMaxBlocks && taps >= 2 && taps <= kMaxTaps &&
           output.blocks <= kMaxPartBlocks && output.can_write(memory, product(tokens, parts)) &&
           input.blocks >= uint64_t{first_factor} + blocks() && input.can_read(memory, tokens) &&
           Rows{weights, taps * blocks()}.can_read(memory, 1) &&
           (has_bias == 0 || Rows{bias, blocks()}.can_read(memory, 1)) && is_writable(slots) &&
           memory.can_read(slots, product(Slots::kCount, slot_bytes()));
  }
};

// The gated delta rule, and a norm of each head's result. Each head of values has a matrix S. With its queries q and
// keys k scaled to a length of 1, a token does S *= exp(-rate * softplus(a + bias)), then
// S += sigmoid(b) k (v - k S), and gives q S. A slot has, for each head, a vector with the scale of S and a bound on
// its columns; and then its rows, one for each element of a key, in 32 bits.
struct DeltaRule {
  static constexpr uint32_t kOpcode = 50;
  static constexpr const char* kName = "DeltaRule";
  struct Decay {
    Real rate;
    int32_t bias;  // in Q24
  };

  Rows input;  // for each token, a row for each head of queries, then of keys, then of values
  uint32_t key_heads;
  uint32_t value_heads;
  uint32_t key_size;
  Rows rates;      // for each token: b for each head, and from the middle of the row on, a
  Address decays;  // one for each head of values
  Real epsilon;    // which is added to the squared length of a query or key
  Real scale;      // of the result, before its norm
  Norm norm;
  Address slots;
  Rows output;  // for each token and head of values

  constexpr uint32_t input_heads() const { return 2 * key_heads + value_heads; }
  constexpr uint32_t head_bytes() const { return (1 + key_size * output.blocks) * kVectorBytes; }
  constexpr uint32_t slot_bytes() const { return product(value_heads, head_bytes()); }

  bool fits(const Memory& memory) const {
    const uint32_t tokens = memory.step.tokens;
    return memory.step.valid() && key_heads > 0 && key_heads <= value_heads && value_heads <= kMaxBlocks &&
           value_heads % key_heads == 0 && input.blocks <= ShortConv::kMaxPartBlocks && key_size > 0 &&
           key_size <= input.blocks * kLanes && input.can_read(memory, product(tokens, input_heads())) &&
           rates.blocks / 2 >= ceil_div(value_heads, kLanes) && rates.can_read(memory, tokens) &&
           memory.can_read(decays, product(value_heads, sizeof(Decay))) && output.blocks <= input.blocks &&
           output.can_write(memory, product(tokens, value_heads)) && norm.can_read(memory, output.blocks) &&
           is_writable(slots) && memory.can_read(slots, product(Slots::kCount, slot_bytes()));
  }
};

}  // namespace hexane::wire
