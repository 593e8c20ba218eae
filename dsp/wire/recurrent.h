// The commands of LSTM and GRU. Their inputs are plain rows, which scalar loads read, and an 8-bit one counts as 257
// times its value. Each lane works on one unit of the hidden state.
#pragma once

#include <stdint.h>

#include "dsp/wire/integers.h"

namespace hexane::wire {

// A tile is the 16-bit weights of a few vectors of gates. It has a Header for each vector, and then the weights plus
// 2^15, as uint8[depth][vectors][2 byte planes][32 lanes][4 inputs]. A gate's sum drops kDroppedBits, is scaled by the
// command's factor, and is added to its bias. That gives its pre-activation times 2^kGateBits.
struct GateTile {
  static constexpr uint32_t kMaxDepth = 4096;  // beyond it, a sum of bytes could overflow
  static constexpr int32_t kDroppedBits = 12;
  static constexpr int32_t kGateBits = 16;
  static constexpr int32_t kWeightOffset = 1 << 15;
  struct Header {
    int32_t totals[kLanes];  // of the weights
    int32_t biases[kLanes];
  };

  uint32_t vectors;
  uint32_t depth;

  constexpr uint32_t step_bytes() const { return vectors * 2 * kVectorBytes; }
  constexpr uint32_t bytes() const { return vectors * sizeof(Header) + depth * step_bytes(); }

  bool fit(const Memory& memory, Address filters, uint32_t tiles, const Operand& input, uint32_t rows) const {
    return depth <= kMaxDepth && input.can_read(memory, rows, ceil_div(depth, kLanes)) &&
           memory.can_read(filters, product(tiles, bytes()));
  }
};

// The input's part of the gates, for all steps at once: int32[rows][tiles][kTileVectors][32].
struct GateGemm {
  static constexpr uint32_t kOpcode = 47;
  static constexpr const char* kName = "GateGemm";
  static constexpr uint32_t kTileVectors = 4;
  Operand input;
  Address output;
  Address filters;
  Factor factor;
  uint32_t rows;
  uint32_t depth;
  uint32_t tiles;

  constexpr GateTile tile() const { return {kTileVectors, depth}; }

  bool fits(const Memory& memory) const {
    return tile().fit(memory, filters, tiles, input, rows) && is_writable(output) &&
           memory.can_read(output, product(rows, tiles, kTileVectors * kVectorBytes));
  }
};

// Takes a batch of sequences through some steps. A step multiplies a row by a tile for each block of 32 units, adds
// GateGemm's part, updates the state, and writes a row of the output. The first step multiplies the input, and each
// other step what the one before it wrote. Threads share the blocks of a lone step, or else the sequences.
struct Recurrence {
  static constexpr uint32_t kOpcode = 48;
  static constexpr const char* kName = "Recurrence";
  static constexpr uint32_t kMaxStateBits = 24;
  static constexpr int32_t kLstmResultBits = 30;
  // Each is the number of gates that it multiplies. A GRU whose reset gate comes before the product needs two commands.
  enum Cell : uint8_t {
    kGruUpdate = 1,  // the candidate, from what kGruReset wrote
    kGruReset = 2,   // update and reset; it writes the state times the reset gate
    kGru = 3,        // update, reset and candidate
    kLstm = 4,       // input, output, forget and candidate
  };

  Operand input;   // [batch]
  Operand output;  // [steps][batch], of 16 bits
  // A plane for each sequence, changed in place. Channel 0 is an LSTM's cell state or a GRU's hidden state, times
  // 2^state_bits. Channel 1 takes the update gate from kGruReset to kGruUpdate.
  Integers state;
  Address gates;  // [steps][batch] rows, each int32[blocks][4 or 3 gates][32]
  Address filters;
  Factor factor;
  Factor output_factor;   // scales a GRU's state, or an LSTM's result times 2^kLstmResultBits
  uint32_t gate_vectors;  // of a row
  uint32_t units;
  uint32_t batch;
  uint32_t steps;
  uint8_t cell;
  uint8_t state_bits;
  uint16_t reverses;  // if not 0, the steps go from the last rows to the first

  constexpr uint32_t blocks() const { return ceil_div(uint64_t{units}, kLanes); }
  constexpr uint32_t block_gates() const { return cell == kLstm ? kLstm : kGru; }
  constexpr GateTile tile() const { return {cell, static_cast<uint32_t>(ceil_div(uint64_t{units}, kPlaneChannels))}; }

  bool fits(const Memory& memory) const {
    return cell >= kGruUpdate && cell <= kLstm && state_bits <= kMaxStateBits && output.high != 0 &&
           tile().fit(memory, filters, blocks(), input, batch) && state.can_write(memory, batch, blocks()) &&
           output.can_write(memory, product(steps, batch), ceil_div(units, kVectorBytes)) &&
           gate_vectors >= blocks() * block_gates() &&
           memory.can_read(gates, product(steps, batch, gate_vectors, kVectorBytes));
  }
};

}  // namespace hexane::wire
