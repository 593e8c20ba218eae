// Commands that find indices in data, or follow them. No index is trusted: each is clamped to what it indexes.
#pragma once

#include <stdint.h>

#include "dsp/wire/integers.h"

namespace hexane::wire {

// The `count` largest elements of each plain row, in order, and their places in it. Of equal ones, the first leads.
//
// So that threads can share a long row, it may be cut into parts. Each part then gives `count` results, which follow
// one another in the outputs' rows.
struct TopK {
  static constexpr uint32_t kOpcode = 43;
  static constexpr const char* kName = "TopK";
  static constexpr uint32_t kMaxCount = 10'000;  // they are sorted on the stack
  Operand input;
  Operand output;    // in the input's steps
  Integers indices;  // of four byte planes
  uint32_t lines;
  uint32_t length;
  uint32_t parts;
  uint32_t part_vectors;  // of each but the last, which has the rest
  uint32_t count;
  uint32_t least;  // if not 0, it finds the smallest elements

  constexpr uint32_t part_start(uint32_t part) const { return part * part_vectors * kVectorBytes; }
  constexpr uint32_t part_length(uint32_t part) const {
    return (part + 1 < parts ? part_start(part + 1) : length) - part_start(part);
  }

  bool fits(const Memory& memory) const {
    const uint64_t vectors = ceil_div(product(parts, count), kVectorBytes);
    return count <= kMaxCount && count <= product(part_vectors, kVectorBytes) &&
           product(parts - 1, part_vectors, kVectorBytes) + count <= length &&
           input.byte_planes() == output.byte_planes() && indices.byte_planes == Integers::kMaxBytePlanes &&
           input.can_read(memory, lines, ceil_div(uint64_t{length}, kVectorBytes)) &&
           output.can_write(memory, lines, vectors) && indices.can_write(memory, lines, vectors);
  }
};

// Pairs each element of a flat list [outer][count][inner] with a byte of a table, which may be in any layout: the byte
// at its base plus its index times the stride. A negative index counts from the end, and one out of range is the last.
struct Indexing {
  static constexpr uint32_t kMaxElements = 1U << 28;
  Address bases;  // uint32[outer][inner]
  uint32_t outer;
  uint32_t count;
  uint32_t inner;
  uint32_t length;  // of the axis that is indexed
  uint32_t stride;
  uint32_t table_vectors;  // of each byte plane
  uint16_t by_outer;       // if not 0, the indices have that axis too; they are int32[outer][count][inner] at most
  uint16_t by_inner;

  constexpr uint32_t offset(uint32_t base, int32_t index) const {
    const uint32_t wrapped = index < 0 ? length + index : index;
    const uint32_t place = base + (wrapped < length - 1 ? wrapped : length - 1) * stride;
    const uint32_t last = table_vectors * kVectorBytes - 1;
    return place < last ? place : last;
  }

  bool fits(const Memory& memory, Address indices, const Integers& list, const Integers& table) const {
    const uint64_t elements = product(outer, count, inner);
    return elements <= kMaxElements && list.byte_planes == table.byte_planes &&
           list.can_read(memory, 1, ceil_div(elements, kVectorBytes)) && table.can_read(memory, 1, table_vectors) &&
           memory.can_read(bases, product(outer, inner, sizeof(uint32_t))) &&
           memory.can_read(indices,
                           product(by_outer != 0 ? outer : 1, count, by_inner != 0 ? inner : 1, sizeof(int32_t)));
  }
};

// Makes the list from the table.
struct Gather {
  static constexpr uint32_t kOpcode = 44;
  static constexpr const char* kName = "Gather";
  Integers input;
  Integers output;
  Address indices;
  Indexing indexing;

  bool fits(const Memory& memory) const {
    return is_writable(output.start) && indexing.fits(memory, indices, output, input);
  }
};

// Changes the table in place by the list, in the list's order. Elements of different bases must not meet.
struct Scatter {
  static constexpr uint32_t kOpcode = 45;
  static constexpr const char* kName = "Scatter";
  enum Reduction : uint32_t { kReplace, kAdd, kLarger, kSmaller, kReductionCount };  // of what is held; sums wrap
  Integers input;
  Integers output;
  Address indices;
  Indexing indexing;
  uint32_t reduction;

  bool fits(const Memory& memory) const {
    return reduction < kReductionCount && is_writable(output.start) && indexing.fits(memory, indices, input, output);
  }
};

// Samples images at points. The input and the output have `planes` planes for each image. The grid has one, whose first
// two channels are each point's x and y.
struct GridSample {
  static constexpr uint32_t kOpcode = 46;
  static constexpr const char* kName = "GridSample";
  static constexpr uint32_t kMaxFractionBits = 16;
  static constexpr uint32_t kMaxFolds = 24;
  static constexpr int32_t kResultBits = 14;
  enum Padding : uint8_t { kZeros, kBorder, kReflectAtEdges, kReflectAtCentres };
  // A position is in pixels from the centre of the first, times 2^fraction_bits.
  struct Axis {
    uint32_t size;
    Factor factor;  // from steps of the grid to a distance from the middle of the image
  };

  Operand input;
  Operand grid;
  Operand output;
  Axis axes[2];   // x, y
  Factor factor;  // scales steps of the input times 2^kResultBits
  uint32_t images;
  uint32_t planes;
  uint32_t vectors;  // of points
  uint8_t fraction_bits;
  uint8_t folds;  // no position is over 2^folds images away
  uint8_t padding;
  uint8_t nearest;  // if 0, it is bilinear

  bool fits(const Memory& memory) const {
    return fraction_bits > 0 && fraction_bits <= kMaxFractionBits && folds <= kMaxFolds &&
           padding <= kReflectAtCentres && grid.can_read(memory, images, vectors) &&
           input.can_read(memory, product(images, planes), ceil_div(product(axes[0].size, axes[1].size), kLanes)) &&
           output.can_write(memory, product(images, planes), vectors);
  }
};

}  // namespace hexane::wire
