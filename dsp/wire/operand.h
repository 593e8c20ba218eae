// How the commands that take either 8 or 16 bits name a tensor, and scale a sum.
#pragma once

#include <stdint.h>

#include "dsp/wire/memory.h"

namespace hexane::wire {

// A tensor is a run of lines, which are whole vectors: planes of four zipped rows, or plain rows of one byte to an
// element. A 16-bit tensor is two such runs, its byte planes: one of its low bytes and one of its high. So whatever
// multiplies or moves bytes serves both widths.
struct Operand {
  enum Repeat : uint16_t { kNone, kWord, kByte };

  Address start;
  uint32_t pitch;  // bytes from one line to the next; with 0 they are all the same
  uint32_t high;   // bytes from a low byte to its high one; 0 for 8 bits
  uint16_t zero_point;
  uint16_t repeat = kNone;  // otherwise a line is its first pixel, or its first byte, over and over

  constexpr uint32_t byte_planes() const { return high != 0 ? 2 : 1; }
  constexpr int32_t largest() const { return high != 0 ? UINT16_MAX : UINT8_MAX; }

  uint8_t* line(const Memory& memory, uint32_t index) const { return memory.at(start) + index * pitch; }

  bool can_read(const Memory& memory, uint64_t lines, uint64_t vectors) const {
    return repeat == kNone && spans(memory, lines, product(vectors, kVectorBytes), kVectorBytes);
  }

  bool can_broadcast(const Memory& memory, uint64_t lines, uint64_t vectors) const {
    const uint32_t bytes = repeat == kWord ? kPlaneChannels : 1;
    return repeat == kNone ? can_read(memory, lines, vectors) : repeat <= kByte && spans(memory, lines, bytes, bytes);
  }

  bool can_write(const Memory& memory, uint64_t lines, uint64_t vectors) const {
    return is_writable(start) && can_read(memory, lines, vectors);
  }

 private:
  bool spans(const Memory& memory, uint64_t lines, uint64_t bytes, uint32_t alignment) const {
    const uint64_t total = product(lines, bytes);
    return total > 0 && total <= kMaxBufferBytes && (start.offset | pitch | high) % alignment == 0 &&
           memory.holds(start, product(lines - 1, pitch) + high + bytes);
  }
};

// mantissa * 2^(boost - shift - 31). dsp/lanes/maths.h applies it.
struct Factor {
  int32_t mantissa;
  uint16_t shift;
  uint16_t boost;
};

// How many times 1 must be doubled to reach `count`.
constexpr int32_t ceil_log2(uint32_t count) { return count > 1 ? 32 - __builtin_clz(count - 1) : 0; }

}  // namespace hexane::wire
