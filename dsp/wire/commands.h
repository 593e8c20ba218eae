// The hvx engine's 8-bit commands; program.h includes the rest. Packages store commands, so an opcode
// keeps its fields and its weight layout for ever. `fits` is all that stands between a command and the kernels:
// whatever passes it must be safe to run.
#pragma once

#include <stdint.h>

#include "dsp/wire/fixed_point.h"
#include "dsp/wire/memory.h"

namespace hexane::wire {

// One direction of a sliding window.
struct Axis {
  uint32_t input;
  uint32_t output;
  uint32_t kernel = 1;
  uint32_t stride = 1;
  uint32_t dilation = 1;
  uint32_t pad = 0;

  // Keeps every coordinate well inside 32 bits.
  constexpr bool valid() const {
    constexpr uint32_t kMaxReach = 1U << 28;
    return stride > 0 && product(output, stride) + product(kernel, dilation) + pad <= kMaxReach;
  }
};

// Gathers the patches that a window sees, for a band of output pixels: plane p of the input becomes planes p * taps +
// tap. Convolutions and pools of any stride, dilation and padding are this followed by Gemm or Pool.
struct Im2col {
  static constexpr uint32_t kOpcode = 1;
  static constexpr const char* kName = "Im2col";
  Planes input;
  Planes output;
  uint32_t planes;
  uint32_t batch;
  Axis y;
  Axis x;
  uint32_t first_vector;
  uint32_t vectors;
  uint32_t fill;  // the byte that padding reads as

  bool fits(const Memory& memory) const {
    const uint64_t pixels = product(batch, y.output, x.output);
    return y.valid() && x.valid() && pixels <= kMaxBufferBytes &&
           uint64_t{first_vector} + vectors <= ceil_div(pixels, kLanes) &&
           memory.can_read(input, planes, ceil_div(product(batch, y.input, x.input), kLanes)) &&
           memory.can_write(output, product(planes, y.kernel, x.kernel), vectors);
  }
};

// If not 0, the last vector of a product has only so many pixels, which a loop of their own multiplies for less. The
// rest of that vector reads as zeros.
struct Tail {
  static constexpr uint32_t kMaxPixels = 8;
  static constexpr uint32_t kSteps = 8;  // in a vector of weights
  static constexpr uint32_t kMaxDepth = 2048;
  uint32_t pixels = 0;

  constexpr bool suits(uint32_t depth) const {
    return pixels == 0 || (pixels <= kMaxPixels && depth % kSteps == 0 && depth <= kMaxDepth);
  }
};

// Multiplies every pixel by a matrix. Each output plane has a Filter, followed by int8 weights[depth][4 outputs][4
// inputs]. A grouped convolution has several groups; group g reads the `depth` input planes from g * depth.
struct Gemm {
  static constexpr uint32_t kOpcode = 2;
  static constexpr const char* kName = "Gemm";
  struct Filter {
    int32_t bias[kPlaneChannels];
    Scale scale[kPlaneChannels];
  };
  static constexpr uint32_t kStepBytes = kPlaneChannels * kPlaneChannels;

  Planes input;
  Planes output;
  Address filters;
  uint32_t vectors;
  uint32_t depth;
  uint32_t groups;
  uint32_t group_planes;  // output planes in a group
  Output range;
  Tail tail = {};

  constexpr uint32_t filter_bytes() const { return sizeof(Filter) + product(depth, kStepBytes); }

  bool fits(const Memory& memory) const {
    return range.valid() && tail.suits(depth) && memory.can_read(input, product(groups, depth), vectors) &&
           memory.can_write(output, product(groups, group_planes), vectors) &&
           memory.can_read(filters, product(groups, group_planes, filter_bytes()));
  }
};

// Gemm for a few pixels, which would leave most lanes idle: here the lanes are outputs. Each block of 32 output planes
// has a Filter, followed by int8 weights[depth][4 outputs][32 planes][4 inputs].
struct Gemv {
  static constexpr uint32_t kOpcode = 3;
  static constexpr const char* kName = "Gemv";
  struct Filter {
    int32_t bias[kPlaneChannels][kLanes];
    Scale scale[kPlaneChannels][kLanes];
  };
  static constexpr uint32_t kStepBytes = kPlaneChannels * kVectorBytes;

  Planes input;
  Planes output;
  Address filters;
  uint32_t pixels;
  uint32_t depth;
  uint32_t planes;
  Output range;

  constexpr uint32_t blocks() const { return ceil_div(planes, kLanes); }
  constexpr uint32_t filter_bytes() const { return sizeof(Filter) + product(depth, kStepBytes); }

  bool fits(const Memory& memory) const {
    return range.valid() && pixels <= kLanes && memory.can_read(input, depth, 1) &&
           memory.can_write(output, planes, 1) && memory.can_read(filters, product(blocks(), filter_bytes()));
  }
};

// A weighted sum of two tensors. With one weight zero it rescales and clamps the other.
struct Add {
  static constexpr uint32_t kOpcode = 4;
  static constexpr const char* kName = "Add";
  static constexpr uint32_t kMaxShift = 15;
  struct Term {
    Address start;
    uint8_t zero_point;
    uint8_t unused = 0;
    int16_t weight;  // times 2^-(shift + 1)
  };

  Term terms[2];
  Address output;
  uint32_t vectors;
  uint32_t shift;
  Output range;

  bool fits(const Memory& memory) const {
    const uint64_t bytes = product(vectors, kVectorBytes);
    return range.valid() && shift <= kMaxShift && memory.can_read(terms[0].start, bytes) &&
           memory.can_read(terms[1].start, bytes) && memory.can_write({output, vectors}, 1, vectors);
  }
};

enum Reduction : uint32_t { kMax = 0, kMean = 1 };

// Reduces each run of `taps` planes, as Im2col writes them, to one. A mean has a Scale for each pixel, because
// windows at the border may cover fewer values.
struct Pool {
  static constexpr uint32_t kOpcode = 5;
  static constexpr const char* kName = "Pool";
  Planes input;
  Planes output;
  uint32_t planes;
  uint32_t taps;
  uint32_t vectors;
  uint32_t reduction;
  Address scales;  // this and the rest: means only
  int32_t bias;
  Output range;

  bool fits(const Memory& memory) const {
    return memory.can_read(input, product(planes, taps), vectors) && memory.can_write(output, planes, vectors) &&
           (reduction == kMax ||
            (reduction == kMean && range.valid() && memory.can_read(scales, product(vectors, kVectorBytes))));
  }
};

// Reduces all pixels of each image to one.
struct GlobalPool {
  static constexpr uint32_t kOpcode = 6;
  static constexpr const char* kName = "GlobalPool";
  Planes input;
  Planes output;
  uint32_t planes;
  uint32_t batch;
  uint32_t pixels;  // of one image
  uint32_t reduction;
  Scale scale;  // this and the rest: means only
  int32_t bias;
  Output range;

  bool fits(const Memory& memory) const {
    return reduction <= kMean && range.valid() &&
           memory.can_read(input, planes, ceil_div(product(batch, pixels), kLanes)) &&
           memory.can_write(output, planes, ceil_div(batch, kLanes));
  }
};

// No command has opcode 7, and none may take it: packages from before the first release used it.

}  // namespace hexane::wire
