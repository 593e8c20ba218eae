// Commands that compute exactly in 32 bits: arithmetic on indices, and running sums.
#pragma once

#include <stdint.h>

#include "dsp/wire/operand.h"

namespace hexane::wire {

// An Operand that may also have four byte planes, which hold two's complement, or none, which hold 0. Its value is what
// it holds less its zero point. A result saturates in one or two planes.
struct Integers {
  static constexpr uint32_t kMaxBytePlanes = 4;

  Address start;
  uint32_t pitch;        // bytes from one line to the next
  uint32_t plane_pitch;  // and from one byte plane to the next
  uint32_t byte_planes;
  int32_t zero_point;

  uint8_t* line(const Memory& memory, uint32_t index) const { return memory.at(start) + index * pitch; }

  bool can_read(const Memory& memory, uint64_t lines, uint64_t vectors) const {
    const uint64_t total = product(lines, vectors, kVectorBytes);
    return (byte_planes == 1 || byte_planes == 2 || byte_planes == kMaxBytePlanes) && total > 0 &&
           total <= kMaxBufferBytes && (pitch | plane_pitch) % kVectorBytes == 0 &&
           memory.can_read(start, product(lines - 1, pitch) + product(byte_planes - 1, plane_pitch) +
                                      product(vectors, kVectorBytes));
  }

  bool can_write(const Memory& memory, uint64_t lines, uint64_t vectors) const {
    return is_writable(start) && can_read(memory, lines, vectors);
  }
};

// Combines integers a, b and c element by element. Results wrap at 32 bits.
struct IntegerArithmetic {
  static constexpr uint32_t kOpcode = 41;
  static constexpr const char* kName = "IntegerArithmetic";
  enum Operation : uint32_t {
    kScale,        // a times the factor
    kMultiplyAdd,  // a * b + c
    kLarger,
    kSmaller,
    kSelect,   // a if c is not 0, else b
    kGreater,  // these give 1 or 0
    kGreaterOrEqual,
    kEqual,
    kQuotient,   // towards zero
    kRemainder,  // with the sign of a
    kModulo,     // with the sign of b
    kOperationCount
  };

  Integers operands[3];
  Integers output;
  Factor factor;
  uint32_t operation;
  uint32_t dividend_bits;  // that the magnitude of a may have; a division takes a step for each
  uint32_t lines;
  uint32_t vectors;

  bool fits(const Memory& memory) const {
    for (const Integers& operand : operands) {
      const bool is_constant = operand.byte_planes == 0 && operand.start.buffer < kBufferCount;
      if (!is_constant && !operand.can_read(memory, lines, vectors)) return false;
    }
    return operation < kOperationCount && dividend_bits <= 32 && output.can_write(memory, lines, vectors);
  }
};

// Makes each line the sum of the lines up to it. The factor scales that, unless the output has four byte planes.
struct CumSum {
  static constexpr uint32_t kOpcode = 42;
  static constexpr const char* kName = "CumSum";
  Integers input;
  Integers output;
  Factor factor;
  uint32_t lines;
  uint32_t vectors;
  uint16_t excludes;  // if not 0, a line is left out of its own sum
  uint16_t reverses;  // if not 0, the sums start at the last line

  bool fits(const Memory& memory) const {
    return input.can_read(memory, lines, vectors) && output.can_write(memory, lines, vectors);
  }
};

}  // namespace hexane::wire
