// Commands that work element by element, on 8-bit and 16-bit tensors in any mix. A `floor` is the least value that one
// stores, which makes a Relu.
#pragma once

#include <stdint.h>

#include "dsp/wire/fixed_point.h"
#include "dsp/wire/operand.h"

namespace hexane::wire {

// A lookup table: any function of one value, as 256 straight segments. Values are 16-bit here, so an 8-bit input picks
// the start of a segment, and an 8-bit output is the high byte. The segments cover 2^(16 - zoom) values from `origin`,
// and other values' outputs are left alone, so further commands can refine the ranges where a function bends sharply.
struct Lut {
  static constexpr uint32_t kOpcode = 14;
  static constexpr const char* kName = "Lut";
  static constexpr uint32_t kSegments = 256;
  static constexpr uint32_t kMaxZoom = 8;
  struct Segments {
    uint8_t starts[2][kSegments];  // low bytes, then high
    uint8_t ends[2][kSegments];

    constexpr uint16_t at(uint16_t position) const {
      const uint32_t index = position >> 8;
      const uint32_t along = position & 0xff;
      const uint32_t start = starts[0][index] | starts[1][index] << 8;
      const uint32_t end = ends[0][index] | ends[1][index] << 8;
      return (start * (256 - along) + end * along + 128) >> 8;
    }
  };

  Operand input;
  Operand output;
  Address segments;
  uint32_t lines;
  uint32_t vectors;
  uint16_t origin;  // these two are 0 for an 8-bit input
  uint16_t zoom;

  bool fits(const Memory& memory) const {
    return zoom <= kMaxZoom && (input.high != 0 || (origin | zoom) == 0) && input.can_read(memory, lines, vectors) &&
           output.can_write(memory, lines, vectors) && memory.can_read(segments, sizeof(Segments));
  }
};

// A smooth function of a 16-bit value, such as SiLU or GELU, in one pass: a few cubic segments from `low` to `high`. It
// is flat below those, and a straight line above. An 8-bit output is the high byte.
struct Spline {
  static constexpr uint32_t kOpcode = 34;
  static constexpr const char* kName = "Spline";
  static constexpr uint32_t kFewestBits = 5;
  static constexpr uint32_t kMostBits = 6;
  static constexpr uint32_t kTerms = 4;
  static constexpr uint32_t kMaxSlopeShift = 15;
  struct Table {
    int16_t terms[kTerms][1 << kMostBits];  // from the constant, less 32768, to the cube's
  };

  Operand input;
  Operand output;
  Address table;
  uint32_t lines;
  uint32_t vectors;
  uint16_t low;
  uint16_t high;
  uint16_t slope;  // of the line, times 2^slope_shift
  uint16_t slope_shift;
  uint8_t bits;    // there are 2^bits segments, over all positions
  int8_t zoom;     // positions for each step of the input
  int8_t stretch;  // makes the position within a segment a fraction of 2^15
  uint8_t unused = 0;

  constexpr uint16_t at(const Table& cubics, uint16_t value) const {
    const int32_t above = value > low ? value - low : 0;
    const auto position = static_cast<uint16_t>((above < high - low ? above : high - low) * zoom);
    const uint32_t segment = position >> (16 - bits);
    const auto along = static_cast<int16_t>((position & 0xffff >> bits) * stretch);
    int64_t result = cubics.terms[kTerms - 1][segment];
    for (uint32_t term = kTerms - 1; term-- > 0;) {
      result = clamp((result * along + (1 << 14)) >> 15, INT16_MIN, INT16_MAX);
      result = clamp(result + cubics.terms[term][segment], INT16_MIN, INT16_MAX);
    }
    // The product is read as a signed word.
    const int64_t rise = static_cast<int32_t>(uint32_t{slope} * (value > high ? value - high : 0));
    return clamp(result - INT16_MIN + clamp((rise + (1 << slope_shift >> 1)) >> slope_shift, 0, UINT16_MAX), 0,
                 UINT16_MAX);
  }

  bool fits(const Memory& memory) const {
    return bits >= kFewestBits && bits <= kMostBits && low <= high && slope_shift <= kMaxSlopeShift &&
           input.high != 0 && input.can_read(memory, lines, vectors) && output.can_write(memory, lines, vectors) &&
           memory.can_read(table, sizeof(Table));
  }
};

// Combines tensors element by element. Each operand, less its zero point, is first shifted left by `headroom` bits and
// multiplied by its weight, a fraction of 2^31; call the results a, b and c. The factor scales what the operation
// gives.
struct Arithmetic {
  static constexpr uint32_t kOpcode = 15;
  static constexpr const char* kName = "Arithmetic";
  enum Operation : uint32_t {
    kSum,
    kLarger,
    kSmaller,
    kMultiplyAdd,  // a * b / 2^31 + c
    kLeak,         // a * b / 2^31 if a is negative, else c
    kDivide,       // a / b * 2^(exponent + 29), within 2^30
    kSelect,       // a if c is not 0, else b
    kGreater,      // these give 1 or 0
    kGreaterOrEqual,
    kEqual,
    kDiffer,
    kOperationCount
  };

  static constexpr int32_t headroom(const Operand& operand) { return operand.high != 0 ? 14 : 22; }

  Operand operands[3];
  Operand output;
  int32_t weights[3];
  Factor factor;
  uint32_t operation;
  int32_t exponent;
  uint32_t lines;
  uint32_t vectors;
  int32_t floor;

  bool fits(const Memory& memory) const {
    for (const Operand& operand : operands) {
      if (!operand.can_broadcast(memory, lines, vectors)) return false;
    }
    return operation < kOperationCount && output.can_write(memory, lines, vectors);
  }
};

// input * gain + term, where the gain is its line's first byte or pixel: a sum, a change of encoding, a norm's gain and
// offset, or squeeze and excite. It takes a fifth of Arithmetic's packets, since it widens nothing.
//
// An 8-bit operand counts as 257 times its value. An operand x, less its zero point, and its weight w give x * w /
// 2^16. For the gain, that is the input's weight. For the others, it is in steps of the output times 2^fraction_bits.
struct Affine {
  static constexpr uint32_t kOpcode = 35;
  static constexpr const char* kName = "Affine";
  static constexpr uint32_t kMaxFractionBits = 14;
  enum Role : uint32_t { kInput, kTerm, kGain };

  static constexpr int32_t magnification(const Operand& operand) { return operand.high != 0 ? 1 : 257; }

  Operand operands[3];
  Operand output;
  int32_t weights[3];  // with 0 for the gain, the input has its own
  uint32_t fraction_bits;
  uint32_t lines;
  uint32_t vectors;
  int32_t floor;

  bool fits(const Memory& memory) const {
    return fraction_bits <= kMaxFractionBits && operands[kInput].can_read(memory, lines, vectors) &&
           operands[kTerm].can_broadcast(memory, lines, vectors) &&
           operands[kGain].can_broadcast(memory, lines, vectors) && output.can_write(memory, lines, vectors);
  }
};

}  // namespace hexane::wire
