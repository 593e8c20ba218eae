// Depthwise convolutions, in which each channel is convolved by itself.
#pragma once

#include <stdint.h>

#include "dsp/wire/commands.h"
#include "dsp/wire/operand.h"

namespace hexane::wire {

// 3x3 at 8 bits, over one image whose size it keeps. Each plane has a Filter. A Scale's boost is ignored.
struct Depthwise {
  static constexpr uint32_t kOpcode = 28;
  static constexpr const char* kName = "Depthwise";
  static constexpr uint32_t kSize = 3;
  static constexpr uint32_t kMaxDilation = 15;
  static constexpr uint32_t kMaxWidth = 1U << 15;
  static constexpr uint32_t kMaxSmallVectors = 8;
  struct Filter {
    int32_t bias[kPlaneChannels];
    Scale scale[kPlaneChannels];
    int8_t weights[kSize][kPlaneChannels][4];  // by column and channel

    // The byte that holds a row's weight. The byte that is left over must be 0.
    static constexpr uint32_t place(uint32_t row, uint32_t channel) { return row < 2 ? row : 2 + channel % 2; }
  };

  Planes input;
  Planes output;
  Address filters;
  uint32_t planes;
  uint32_t height;
  uint32_t width;
  uint32_t dilation;
  uint32_t fill;  // the byte that padding reads as
  Output range;
  uint32_t by_rows = 0;  // if not 0, the image is small, and rows and columns change places in a Filter

  constexpr uint32_t vectors() const { return ceil_div(product(height, width), kLanes); }
  // Whether a window reaches no further than the vectors on either side.
  constexpr bool is_small() const { return product(dilation, width) < kLanes && vectors() <= kMaxSmallVectors; }

  bool fits(const Memory& memory) const {
    return range.valid() && dilation > 0 && dilation <= kMaxDilation && width <= kMaxWidth &&
           (by_rows == 0 || is_small()) && memory.can_read(input, planes, vectors()) &&
           memory.can_write(output, planes, vectors()) && memory.can_read(filters, product(planes, sizeof(Filter)));
  }
};

// Any window, at 8 or 16 bits. Im2col has gathered only the window's columns and, for a stride, its first few rows: its
// phases. The other rows are those lines again, further on. So the input is a fraction of the whole patches.
//
// Each plane has a Filter, and then the weights of each tap, row by row. For a 16-bit input they are int16, for
// channels 0, 2, 1 and 3. For an 8-bit one, two taps share int8 [4 channels][4], where channel c has them at 2 * (c /
// 2) and zeros elsewhere. Sums wrap.
struct WideDepthwise {
  static constexpr uint32_t kOpcode = 33;
  static constexpr const char* kName = "WideDepthwise";
  static constexpr uint32_t kMaxTaps = 1024;
  static constexpr uint32_t kTapBytes = 8;
  static constexpr uint32_t kMaxBoost = 15;
  struct Filter {
    int32_t bias[kPlaneChannels];
    int32_t mantissa[kPlaneChannels];  // the factor, as a fraction of 2^31
  };

  Operand input;
  Operand output;
  Address filters;
  uint32_t planes;
  uint32_t vectors;
  uint32_t rows;  // of the window
  uint32_t columns;
  uint32_t phases;
  uint32_t row_pixels;  // how much further on a phase is read each time
  uint32_t boost;       // a left shift of the sums, for a factor of 1 or more
  int32_t floor;

  constexpr uint32_t taps() const { return product(rows, columns); }
  constexpr uint32_t plane_lines() const { return product(phases, columns); }
  constexpr uint32_t filter_bytes() const { return sizeof(Filter) + ceil_div(taps(), 2) * 2 * kTapBytes; }
  // How many more vectors a line of the input has than one of the output.
  constexpr uint32_t halo() const { return product((rows - 1) / phases, row_pixels) / kLanes + 1; }

  // The bytes from a plane's first line to where a tap reads for its first pixel.
  constexpr uint32_t offset(uint32_t row, uint32_t column) const {
    return (row % phases * columns + column) * input.pitch + row / phases * row_pixels * kPlaneChannels;
  }

  bool fits(const Memory& memory) const {
    return taps() > 0 && taps() <= kMaxTaps && phases > 0 && phases <= rows && boost <= kMaxBoost &&
           input.can_read(memory, product(planes, plane_lines()), uint64_t{vectors} + halo()) &&
           output.can_write(memory, planes, vectors) && memory.can_read(filters, product(planes, filter_bytes()));
  }
};

}  // namespace hexane::wire
