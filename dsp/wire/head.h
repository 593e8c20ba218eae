// The commands of an output head that need not be read whole. In a coarse step, a copy of the head with 2-bit weights
// ranks the tokens, and the 8-bit head scores only the best of them. In any other step it scores all, to the same bits.
#pragma once

#include <stdint.h>

#include "dsp/wire/decoder.h"

namespace hexane::wire {

constexpr uint32_t coarse_rows(Step step) { return step.coarse != 0 ? step.logits : 0; }

// The coarse head's input. Each row is a vector with the exponent and the sum of the bytes, and then the signed bytes.
struct CoarseCodes {
  Address start;
  uint32_t blocks;  // even

  constexpr uint32_t pitch() const { return (1 + ceil_div(blocks, Codes::kSpan)) * kVectorBytes; }
  int32_t* at(const Memory& memory, uint32_t row) const {
    return reinterpret_cast<int32_t*>(memory.at(start) + row * pitch());
  }

  bool can_read(const Memory& memory) const {
    return memory.step.valid() && blocks > 0 && blocks <= kMaxBlocks && blocks % 2 == 0 &&
           (memory.step.logits == 0 || memory.can_read(start, product(memory.step.logits, pitch())));
  }
};

// Multiplies each channel by a gain, and each 64 by a Hadamard matrix, and rounds the row to bytes with one exponent.
struct Rotate {
  static constexpr uint32_t kOpcode = 29;
  static constexpr const char* kName = "Rotate";
  Rows input;     // if it has an odd number of blocks, zeros follow
  Address gains;  // a row
  Rows rotated;
  CoarseCodes codes;

  Sharing sharing(Step step) const { return by_rows(coarse_rows(step)); }
  bool fits(const Memory& memory) const {
    const uint32_t rows = memory.step.logits;
    return is_writable(codes.start) && codes.can_read(memory) && input.can_read(memory, rows) &&
           input.blocks + input.blocks % 2 == codes.blocks && Rows{gains, input.blocks}.can_read(memory, 1) &&
           rotated.blocks == codes.blocks && rotated.can_write(memory, rows);
  }
};

// Scores each strand of the head, by the largest of its four outputs' coarse logits.
//
// A tile has a strand in each lane. It is four vectors, with each output's 16-bit scale above its 16-bit bias; and then
// for each block the weights, four inputs to a lane, with the first output's in the lowest two bits of a byte. A weight
// is (2 * stored - 3) * scale * 2^exponent, in the units of the scores, and a bias counts 2^kBiasBits of those.
struct CoarseGemm {
  static constexpr uint32_t kOpcode = 30;
  static constexpr const char* kName = "CoarseGemm";
  static constexpr int32_t kBiasBits = 12;
  CoarseCodes input;
  Address weights;
  int32_t exponent;
  Rows output;  // a vector for each tile; the rows' exponents are not written

  constexpr uint32_t tile_bytes() const { return (Strands::kOutputs + input.blocks * Matrix::kSteps) * kVectorBytes; }

  Sharing sharing(Step step) const { return coarse_rows(step) > 0 ? Sharing::kStreamed : Sharing::kIdle; }
  bool fits(const Memory& memory) const {
    return input.can_read(memory) && output.can_write(memory, memory.step.logits) &&
           memory.can_read(weights, product(output.blocks, tile_bytes()));
  }
};

// In a coarse step, a row of logits starts with those of `count` strands, as if they were the matrix. The strands'
// numbers come next.
struct Candidates {
  uint32_t count;

  constexpr uint32_t list_offset() const { return kLanes + Strands::kOutputs * count; }  // in words
  constexpr bool fit(Rows logits) const {
    return count > 0 && count % Strands::kInTile == 0 &&
           uint64_t{count} * (Strands::kOutputs + 1) <= uint64_t{logits.blocks} * kLanes;
  }
};

// Lists the strands with the highest scores. The last eighth of the list may be any of those that come next.
struct Shortlist {
  static constexpr uint32_t kOpcode = 31;
  static constexpr const char* kName = "Shortlist";
  Rows input;
  Candidates candidates;
  Rows output;

  Sharing sharing(Step step) const { return by_rows(coarse_rows(step)); }
  bool fits(const Memory& memory) const {
    return memory.step.valid() && input.can_read(memory, memory.step.logits) && candidates.fit(output) &&
           candidates.count <= input.blocks * kLanes && output.can_write(memory, memory.step.logits);
  }
};

// BlockGemm, for a matrix in strands: of the listed ones in a coarse step, and otherwise of all. A listed strand past
// the matrix's end reads as its last.
struct HeadGemm {
  static constexpr uint32_t kOpcode = 32;
  static constexpr const char* kName = "HeadGemm";
  Codes input;
  Matrix matrix;
  Rows output;
  Candidates candidates;
  Rows scratch;  // a row for each thread, in which it joins strands into a tile

  constexpr BlockGemm product() const { return {input, matrix, output, {}, 0, 1}; }

  Sharing sharing(Step step) const { return product().sharing(step); }
  bool fits(const Memory& memory) const {
    return product().fits(memory) && matrix.format == Matrix::kSymmetric8 && Strands{matrix}.can_read(memory) &&
           candidates.fit(output) && scratch.blocks == Strands{matrix}.tile_bytes() / kVectorBytes &&
           scratch.can_write(memory, kMaxThreads);
  }
};

}  // namespace hexane::wire
