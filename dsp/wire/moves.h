// Commands that move bytes and compute nothing. Between them they do any transpose, slice, join or broadcast.
#pragma once

#include <stdint.h>

#include "dsp/wire/operand.h"

namespace hexane::wire {

// One level of a nest of loops, and how many bytes its step moves in the input and in the output.
struct Loop {
  uint32_t count = 1;
  uint32_t from = 0;
  uint32_t to = 0;
};

// Innermost first.
struct Loops {
  static constexpr uint32_t kDepth = 7;
  static constexpr uint32_t kMaxSteps = 1U << 28;
  Loop levels[kDepth];

  constexpr uint64_t steps() const {
    uint64_t total = 1;
    for (const Loop& level : levels) total = product(total, level.count);
    return total;
  }

  // How far the last step is from the first.
  constexpr uint64_t reach(uint32_t Loop::* side) const {
    uint64_t total = 0;
    for (const Loop& level : levels) total += product(level.count - 1, level.*side);
    return total;
  }

  // For a body that moves `moved` bytes, within spans of `read` and `written`.
  bool fit(const Memory& memory, Address input, Address output, uint64_t moved, uint64_t read, uint64_t written) const {
    return steps() > 0 && moved > 0 && product(steps(), moved) <= kMaxBufferBytes && is_writable(output) &&
           memory.holds(input, reach(&Loop::from) + read) && memory.holds(output, reach(&Loop::to) + written);
  }
};

// The offsets of each step of a nest in turn.
class Walk {
 public:
  constexpr Walk(const Loops& loops, uint32_t step) : loops_(loops) {
    for (uint32_t i = 0; step > 0; step /= loops.levels[i++].count) {
      indices_[i] = step % loops.levels[i].count;
      from += indices_[i] * loops.levels[i].from;
      to += indices_[i] * loops.levels[i].to;
    }
  }

  constexpr void next() {
    for (uint32_t i = 0; i < Loops::kDepth; ++i) {
      const Loop& level = loops_.levels[i];
      from += level.from;
      to += level.to;
      if (++indices_[i] < level.count) return;
      indices_[i] = 0;
      from -= level.count * level.from;
      to -= level.count * level.to;
    }
  }

  uint32_t from = 0;
  uint32_t to = 0;

 private:
  const Loops& loops_;
  uint32_t indices_[Loops::kDepth] = {};
};

// Copies runs of bytes, at any alignment.
struct Copy {
  static constexpr uint32_t kOpcode = 8;
  static constexpr const char* kName = "Copy";
  Address input;
  Address output;
  uint32_t bytes;
  uint32_t fills;  // if not 0, a run is its first byte over and over
  Loops loops;

  bool fits(const Memory& memory) const {
    return loops.steps() <= Loops::kMaxSteps && loops.fit(memory, input, output, bytes, fills != 0 ? 1 : bytes, bytes);
  }
};

// Copies matrices of bytes, so that each row of the input becomes a column of the output.
struct Transpose {
  static constexpr uint32_t kOpcode = 9;
  static constexpr const char* kName = "Transpose";
  Address input;
  Address output;
  uint32_t rows;  // of the input
  uint32_t columns;
  uint32_t input_pitch;  // in bytes
  uint32_t output_pitch;
  Loops loops;

  bool fits(const Memory& memory) const {
    return loops.steps() <= Loops::kMaxSteps &&
           loops.fit(memory, input, output, product(rows, columns), product(rows - 1, input_pitch) + columns,
                     product(columns - 1, output_pitch) + rows);
  }
};

// Moves bytes in any fixed pattern, a piece at a time: some bytes of one vector go to any places in another. It serves
// where runs are too short for Copy and Transpose, as in upsampling and pixel shuffles.
//
// The table has the controls, a vector each, and then the pieces. A control steers HVX's butterfly network, vdelta,
// whose stages swap bytes that are 64, 32 and so on to 1 apart. Each byte's top bit says whether that place is written.
struct Permute {
  static constexpr uint32_t kOpcode = 38;
  static constexpr const char* kName = "Permute";
  static constexpr uint8_t kWritten = 0x80;
  static constexpr uint32_t kStages = 7;
  // Numbers of vectors. One out of range picks the last.
  struct Piece {
    uint32_t from;
    uint32_t to;
    uint32_t control;
  };
  Address input;
  Address output;
  Address table;
  uint32_t pieces;
  uint16_t controls;
  uint16_t reverses;  // if not 0, the stages run from 1 to 64, as in vrdelta
  uint32_t input_vectors;
  uint32_t output_vectors;
  Loops loops;  // of whole vectors

  // Between the bytes that a stage swaps, where their controls have this bit.
  constexpr uint32_t distance(uint32_t stage) const { return 1 << (reverses != 0 ? stage : kStages - 1 - stage); }

  bool fits(const Memory& memory) const {
    uint32_t offsets = input.offset | output.offset;
    for (const Loop& level : loops.levels) offsets |= level.from | level.to;
    return offsets % kVectorBytes == 0 && controls > 0 && input_vectors > 0 && output_vectors > 0 &&
           memory.can_read(table, controls * kVectorBytes + product(pieces, sizeof(Piece))) &&
           loops.fit(memory, input, output, product(pieces, kVectorBytes), product(input_vectors, kVectorBytes),
                     product(output_vectors, kVectorBytes));
  }
};

// Turns every four plain rows into a plane, or back. A plane's channels past the last row repeat that row.
struct Zip {
  static constexpr uint32_t kOpcode = 10;
  static constexpr const char* kName = "Zip";
  Planes input;
  Planes output;
  uint32_t rows;
  uint32_t vectors;  // of a plane; a row's last vector repeats the plane's if that ends sooner
  uint32_t unzips;

  constexpr uint32_t planes() const { return ceil_div(uint64_t{rows}, kPlaneChannels); }
  constexpr uint32_t row_vectors() const { return ceil_div(uint64_t{vectors}, kPlaneChannels); }

  bool fits(const Memory& memory) const {
    return unzips != 0 ? memory.can_read(input, planes(), vectors) && memory.can_write(output, rows, row_vectors())
                       : memory.can_read(input, rows, row_vectors()) && memory.can_write(output, planes(), vectors);
  }
};

// Picks lines of the input by number. A negative number counts from the end, and one out of range picks the last.
struct Lookup {
  static constexpr uint32_t kOpcode = 11;
  static constexpr const char* kName = "Lookup";
  Operand input;
  Operand output;
  Address indices;  // int32[lines]
  uint32_t input_lines;
  uint32_t lines;
  uint32_t vectors;

  uint32_t source(const Memory& memory, uint32_t line) const {
    const int32_t index = memory.at<int32_t>(indices)[line];
    const uint32_t wrapped = index < 0 ? input_lines + index : index;
    return wrapped < input_lines ? wrapped : input_lines - 1;
  }

  bool fits(const Memory& memory) const {
    return input.can_read(memory, input_lines, vectors) && output.can_write(memory, lines, vectors) &&
           memory.can_read(indices, product(lines, sizeof(int32_t)));
  }
};

}  // namespace hexane::wire
