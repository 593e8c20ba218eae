// The commands that turn a camera's frame into a model's input. A frame is resized down its columns, transposed, and
// resized so again, since that takes whole rows at a time whatever the two sizes are.
#pragma once

#include <stdint.h>

#include "dsp/wire/operand.h"

namespace hexane::wire {

// Makes each line of bytes a weighted sum of some rows: (start + sum of weight * byte + 128) / 256. Sums wrap at 16
// bits, and the result saturates. A line's last vector ends in zeros.
struct Resample {
  static constexpr uint32_t kOpcode = 39;
  static constexpr const char* kName = "Resample";
  static constexpr uint32_t kOne = 256;  // what a line's weights add up to
  enum Source : uint32_t { kLines, kFirstPlane, kChromaPlane, kSourceCount };

  // The table has a Line for each line, and after it room for `taps` of Tap.
  struct Line {
    uint16_t start;
    uint16_t taps;
  };
  struct Tap {
    uint16_t row;     // one out of range picks the last
    uint16_t weight;  // only its low byte counts
  };

  uint32_t source;
  uint32_t frame;
  Planes input;  // if the source is kLines
  Planes output;
  Address table;
  uint32_t taps;
  uint32_t rows;
  uint32_t lines;
  uint32_t first_byte;  // of each row
  uint32_t bytes;

  constexpr uint32_t vectors() const { return ceil_div(uint64_t{bytes}, kVectorBytes); }

  const Line& line(const Memory& memory, uint32_t index) const { return memory.at<Line>(table)[index * (taps + 1)]; }
  static const Tap* taps_of(const Line& line) { return reinterpret_cast<const Tap*>(&line + 1); }
  constexpr uint32_t tap_count(const Line& line) const { return line.taps < taps ? line.taps : taps; }
  constexpr uint32_t row_of(Tap tap) const { return tap.row < rows ? tap.row : rows - 1; }

  const uint8_t* first_row(const Memory& memory) const {
    if (source == kLines) return memory.at(input.start) + first_byte;
    const Memory::Frame& from = memory.frames[frame];
    return from.data + (source == kChromaPlane ? from.layout.chroma_offset : 0) + first_byte;
  }
  uint32_t pitch(const Memory& memory) const {
    return source == kLines ? input.pitch * kVectorBytes : memory.frames[frame].layout.pitch;
  }

  bool fits(const Memory& memory) const {
    if (source >= kSourceCount || frame >= kMaxFrames || rows == 0) return false;
    const uint64_t end = uint64_t{first_byte} + bytes;
    const FrameShape shape = memory.frames[frame].shape;
    const bool can_read =
        source == kLines ? memory.can_read(input, rows, ceil_div(end, kVectorBytes))
                         : end <= shape.row_bytes && rows <= (source == kFirstPlane ? shape.rows : shape.chroma_rows);
    return can_read && memory.can_write(output, lines, vectors()) &&
           memory.can_read(table, product(lines, uint64_t{taps} + 1, sizeof(Tap)));
  }
};

// Mixes the first three channels of one plane of bytes, each magnified by 257, into three others:
//   clamp((offset + sum of weight * channel / 2^16) >> fraction_bits, least, most)
// That converts colours, keeps them within RGB, and normalises them. The fourth channel becomes 0.
struct MixColours {
  static constexpr uint32_t kOpcode = 40;
  static constexpr const char* kName = "MixColours";
  static constexpr uint32_t kChannels = 3;
  static constexpr uint32_t kMaxFractionBits = 15;

  struct Channel {
    int32_t weights[kChannels];
    int32_t offset;
    uint16_t least;
    uint16_t most;
  };

  Planes input;
  Operand output;
  uint32_t vectors;
  uint32_t fraction_bits;
  Channel channels[kChannels];

  bool fits(const Memory& memory) const {
    return fraction_bits <= kMaxFractionBits && memory.can_read(input, 1, vectors) &&
           output.can_write(memory, 1, vectors);
  }
};

}  // namespace hexane::wire
