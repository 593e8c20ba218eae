// The commands of a language model's step. Their numbers have no fixed scale, since a few activations may be thousands
// of times the rest: a token's row of 32-bit integers shares one power of two. They work on the tokens that
// Memory::step names, so one program serves any position.
#pragma once

#include <stdint.h>

#include "dsp/wire/memory.h"

namespace hexane::wire {

constexpr uint32_t kBlock = kLanes;  // values that share a weight's scale: a vector of a row
constexpr uint32_t kMaxBlocks = 1024;
constexpr uint32_t kMaxContext = 32768;

// mantissa * 2^exponent, with a mantissa from 2^30 up to 2^31.
struct Real {
  uint32_t mantissa;
  int32_t exponent;
};

// Each row is a vector whose first word is the exponent, and then the integers.
struct Rows {
  Address start;
  uint32_t blocks;

  constexpr uint32_t pitch() const { return (blocks + 1) * kVectorBytes; }
  int32_t* at(const Memory& memory, uint32_t row) const {
    return reinterpret_cast<int32_t*>(memory.at(start) + row * pitch());
  }

  // A step that wants no logits has no rows of them.
  bool can_read(const Memory& memory, uint64_t count) const {
    return blocks > 0 && blocks < kMaxBufferBytes / kVectorBytes &&
           (count == 0 || memory.can_read(start, product(count, pitch())));
  }
  bool can_write(const Memory& memory, uint64_t count) const { return is_writable(start) && can_read(memory, count); }
};

// Rows quantised to signed bytes, for BlockGemm. Each is a vector whose first word is the exponent; then a word for
// each block, with its step (its integer scale) in the upper half and -8 times the sum of its bytes in the lower; then
// the bytes. A value is its byte times its step. No step reaches 2^15, and a row's steps add up to under 2^17. The
// blocks of a group share a step.
struct Codes {
  static constexpr uint32_t kSpan = 4;  // blocks in a vector of bytes, and in the largest group

  Address start;
  uint32_t blocks;
  uint32_t group;  // 1, 2 or 4 blocks

  constexpr uint32_t steps_bytes() const { return ceil_div(blocks, kLanes) * kVectorBytes; }
  constexpr uint32_t pitch() const { return kVectorBytes + steps_bytes() + ceil_div(blocks, kSpan) * kVectorBytes; }
  int32_t* exponent(const Memory& memory, uint32_t row) const {
    return reinterpret_cast<int32_t*>(memory.at(start) + row * pitch());
  }
  int32_t* steps(const Memory& memory, uint32_t row) const { return exponent(memory, row) + kLanes; }
  uint8_t* bytes(const Memory& memory, uint32_t row) const {
    return reinterpret_cast<uint8_t*>(steps(memory, row)) + steps_bytes();
  }

  bool can_read(const Memory& memory, uint64_t count) const {
    return blocks > 0 && blocks <= kMaxBlocks && (group == 1 || group == 2 || group == 4) &&
           (count == 0 || memory.can_read(start, product(count, pitch())));
  }
  bool can_write(const Memory& memory, uint64_t count) const { return is_writable(start) && can_read(memory, count); }
};

// Weights in tiles of 64 outputs. Lane i serves outputs i and 32 + i: in the low and high half of a word, or in the low
// and high nibble of a byte. A tile is a vector of 16-bit multipliers, and then for each block the unsigned weights,
// four inputs to a lane, and a vector of 16-bit scales. With 8 bits, the two halves' vectors alternate. A weight is
// (stored - zero point) * scale * multiplier * 2^exponent.
struct Matrix {
  // The low four bits of each are the bits of a weight.
  enum Format : uint32_t {
    // The zero point is 2^(bits - 1).
    kSymmetric4 = 4,
    kSymmetric8 = 8,
    // Each block has its own zero point, in eighths, in the low bits of its 16; its scale is half of all 16. A fifth
    // and sixth bit are a fraction below the nibble. They follow the nibbles' vectors, filling each byte from its
    // lowest bit, in the order that 8-bit vectors would have.
    kAffine4 = 0x14,
    kAffine5 = 0x15,
    kAffine6 = 0x16,
    // As kAffine4, but a nibble is an index of kLevels.
    kNonlinear4 = 0x24,
  };

  static constexpr uint32_t kTile = 2 * kLanes;
  static constexpr uint32_t kSteps = kBlock / kPlaneChannels;
  static constexpr int32_t kZeroPointMask = 63;
  // In sixteenths. They are 126 minus the levels of GGUF's IQ4 types, so that the zero point is under 8.
  static constexpr uint8_t kLevels[] = {253, 230, 209, 191, 175, 161, 148, 136, 125, 113, 101, 88, 73, 57, 37, 13};
  // A block's sum with 8 bits is within 2^19, which is cut to 2^14. With fewer it must be within 2^15. Scaled, both are
  // within 2^29.
  static constexpr int32_t largest_scale(uint32_t format) { return format == kSymmetric8 ? INT16_MAX : (1 << 14) - 1; }
  static constexpr int32_t kDroppedBits = 5;
  static constexpr int32_t dropped_bits(uint32_t format) { return format == kSymmetric8 ? kDroppedBits : 0; }

  Address start;
  uint32_t tiles;
  uint32_t blocks;
  uint32_t format;
  int32_t exponent;

  static constexpr uint32_t bits(uint32_t format) { return format % 16; }
  static constexpr bool has_zero_points(uint32_t format) { return format > kSymmetric8; }
  static constexpr uint32_t block_vectors(uint32_t format) { return 1 + kSteps * bits(format) / 4; }
  constexpr uint32_t tile_bytes() const { return (1 + blocks * block_vectors(format)) * kVectorBytes; }
  const uint8_t* tile(const Memory& memory, uint32_t index) const { return memory.at(start) + index * tile_bytes(); }

  // Calls `visitor` with the format as a template argument, and returns whether it is a known one.
  [[gnu::always_inline]] bool visit(auto visitor) const {
    const auto among = [&]<uint32_t... kFormats>() __attribute__((always_inline)) {
      return ((format == kFormats && (visitor.template operator()<kFormats>(), true)) || ...);
    };
    return among.template operator()<kSymmetric4, kSymmetric8, kAffine4, kAffine5, kAffine6, kNonlinear4>();
  }

  bool can_read(const Memory& memory) const {
    return blocks > 0 && blocks <= kMaxBlocks && visit([]<uint32_t> {}) &&
           memory.can_read(start, product(tiles, tile_bytes()));
  }
};

// Another order for a matrix, in which a few outputs can be read without their tile. A strand is two neighbouring lanes
// of a tile: their pairs of words from each of its vectors, filled up to a whole number of vectors.
struct Strands {
  static constexpr uint32_t kLanesInEach = 2;
  static constexpr uint32_t kInTile = kLanes / kLanesInEach;
  static constexpr uint32_t kOutputs = Matrix::kTile / kInTile;  // of each

  const Matrix& matrix;

  static constexpr uint32_t strand_of(uint32_t output) {
    return output / Matrix::kTile * kInTile + output % kLanes / 2;
  }
  static constexpr uint32_t place_of(uint32_t output) { return output / kLanes % 2 * 2 + output % 2; }
  static constexpr uint32_t output(uint32_t strand, uint32_t place) {
    return strand / kInTile * Matrix::kTile + place / 2 * kLanes + strand % kInTile * 2 + place % 2;
  }

  constexpr uint32_t count() const { return matrix.tiles * kInTile; }
  constexpr uint32_t strand_bytes() const {
    return ceil_div(matrix.tile_bytes(), kInTile * kVectorBytes) * kVectorBytes;
  }
  constexpr uint32_t tile_bytes() const { return kInTile * strand_bytes(); }

  bool can_read(const Memory& memory) const {
    return matrix.can_read(memory) && memory.can_read(matrix.start, product(matrix.tiles, tile_bytes()));
  }
};

// An RMS norm.
struct Norm {
  Address gains;  // a row
  Real inverse_width;
  Real epsilon;

  bool can_read(const Memory& memory, uint32_t blocks) const { return Rows{gains, blocks}.can_read(memory, 1); }
};

// Looks each token up in a matrix, so a tied head needs no copy. Ids past its end read as its last output.
struct Embed {
  static constexpr uint32_t kOpcode = 21;
  static constexpr const char* kName = "Embed";
  Address tokens;  // uint32
  Matrix matrix;
  Rows output;
  uint32_t in_strands = 0;

  Sharing sharing(Step step) const { return by_rows(step.tokens); }
  bool fits(const Memory& memory) const {
    return memory.step.valid() && memory.can_read(tokens, product(memory.step.tokens, sizeof(uint32_t))) &&
           (in_strands != 0 ? Strands{matrix}.can_read(memory) : matrix.can_read(memory)) &&
           output.blocks >= matrix.blocks && output.can_write(memory, memory.step.tokens);
  }
};

// Adds a term to the residual stream, and normalises and quantises the sum.
struct Residual {
  static constexpr uint32_t kOpcode = 22;
  static constexpr const char* kName = "Residual";
  Rows stream;
  Rows term;
  uint32_t adds;  // 0 leaves the stream as it is
  Norm norm;
  Rows normalised;
  Codes codes;
  uint32_t for_logits;           // if not 0, it is only for the last `step.logits` tokens, whose results start at row 0
  uint32_t normalises_term = 0;  // if not 0, the term has a norm of its own before it is added
  Norm term_norm = {};

  Sharing sharing(Step step) const { return by_rows(step.rows(for_logits)); }
  bool fits(const Memory& memory) const {
    const uint32_t results = memory.step.rows(for_logits);
    return memory.step.valid() && codes.can_write(memory, results) && stream.blocks >= codes.blocks &&
           stream.can_write(memory, memory.step.tokens) &&
           (adds == 0 || (term.blocks >= codes.blocks && term.can_read(memory, memory.step.tokens))) &&
           (normalises_term == 0 || term_norm.can_read(memory, codes.blocks)) && norm.can_read(memory, codes.blocks) &&
           normalised.blocks >= codes.blocks && normalised.can_write(memory, results);
  }
};

// Multiplies each token's codes by a matrix. A block's sums are multiplied by its scales and its step, rounding away 15
// bits: with under 8 bits, from the product of those two. The outputs' multipliers round away 15 more.
struct BlockGemm {
  static constexpr uint32_t kOpcode = 23;
  static constexpr const char* kName = "BlockGemm";
  Codes input;
  Matrix matrix;
  Rows output;
  Address bias;  // a row, within 2^30
  uint32_t has_bias;
  uint32_t for_logits;
  // Where the matrix's outputs start, in the output and the bias. Matrices of different formats may so fill one row, if
  // their products have one exponent.
  uint32_t first_tile = 0;

  Sharing sharing(Step step) const { return step.rows(for_logits) > 0 ? Sharing::kStreamed : Sharing::kIdle; }
  bool fits(const Memory& memory) const {
    const uint32_t rows = memory.step.rows(for_logits);
    return memory.step.valid() && input.can_read(memory, rows) && matrix.can_read(memory) &&
           input.blocks == matrix.blocks && output.blocks >= 2 * (uint64_t{first_tile} + matrix.tiles) &&
           output.can_write(memory, rows) && (has_bias == 0 || Rows{bias, output.blocks}.can_read(memory, 1));
  }
};

// Joins the first vectors of each of a token's `parts` rows, one for each head, into one row, and quantises it.
struct JoinHeads {
  static constexpr uint32_t kOpcode = 26;
  static constexpr const char* kName = "JoinHeads";
  Rows input;
  uint32_t parts;
  Rows joined;
  Codes codes;
  uint32_t only_joins = 0;  // if not 0, the codes give only the row's length

  Sharing sharing(Step step) const { return by_rows(step.tokens); }
  bool fits(const Memory& memory) const {
    const uint32_t tokens = memory.step.tokens;
    return memory.step.valid() && codes.can_write(memory, only_joins != 0 ? 0 : tokens) && parts > 0 &&
           codes.blocks % parts == 0 && input.blocks >= codes.blocks / parts &&
           input.can_read(memory, product(tokens, parts)) && joined.blocks >= codes.blocks &&
           joined.can_write(memory, tokens);
  }
};

// A gated linear unit, such as SwiGLU: an activation of some gates, times as many values; quantised.
struct SwiGlu {
  static constexpr uint32_t kOpcode = 27;
  static constexpr const char* kName = "SwiGlu";
  Rows input;  // has the gates, from `first_gate` on
  Rows gated;
  Codes codes;
  // One thread quantises a row, but all can multiply it. So a step of few tokens takes those as two commands.
  enum Work : uint32_t { kBoth, kMultiply, kQuantise };
  uint32_t work = kBoth;
  enum Activation : uint32_t { kSilu, kGeluTanh, kSigmoid, kIdentity };
  uint32_t activation = kSilu;
  uint32_t first_gate = 0;  // block
  Rows values = {};         // if it has no blocks, they are the second half of the input

  Sharing sharing(Step step) const { return work == kMultiply ? Sharing::kShared : by_rows(step.tokens); }
  bool fits(const Memory& memory) const {
    const uint32_t tokens = memory.step.tokens;
    return memory.step.valid() && codes.can_write(memory, tokens) && activation <= kIdentity &&
           input.blocks >= uint64_t{first_gate} + codes.blocks && input.can_read(memory, tokens) &&
           (values.blocks == 0 ? input.blocks / 2 >= codes.blocks
                               : values.blocks >= codes.blocks && values.can_read(memory, tokens)) &&
           gated.blocks >= codes.blocks && gated.can_write(memory, tokens);
  }
};

}  // namespace hexane::wire
