// Commands that compute on 8-bit and 16-bit tensors alike, in any mix. A `floor` is the least value that one stores,
// which makes a Relu.
#pragma once

#include <stdint.h>

#include "dsp/wire/commands.h"
#include "dsp/wire/operand.h"

namespace hexane::wire {

// Gemm for 8 or 16 bits on either side. Each output plane has a Filter, in a vector of its own. Then each byte plane of
// the weights, low first, is int8 [depth][4 outputs][4 inputs], padded to whole vectors. Every byte plane of the input
// multiplies every one of the weights. Those sums are shifted to their places, less `drop` bits, and added to the bias.
// The factor scales the total.
struct WideGemm {
  static constexpr uint32_t kOpcode = 12;
  static constexpr const char* kName = "WideGemm";
  static constexpr uint32_t kMaxLength = 1U << 16;  // beyond this many inputs, a sum of bytes could overflow
  struct Filter {
    int32_t bias[kPlaneChannels];
    int32_t drop[kPlaneChannels];
    Factor factor[kPlaneChannels];

    // The left shift for the sum of two byte planes' products, whose numbers (0 low, 1 high) add up to `place`.
    constexpr int32_t shift(uint32_t channel, uint32_t place) const {
      const int32_t left = 8 * static_cast<int32_t>(place);
      const int32_t least = drop[channel] > left - 31 ? drop[channel] : left - 31;
      return left - (least < left + 31 ? least : left + 31);
    }
  };

  static constexpr uint32_t byte_plane_size(uint32_t depth) {
    return ceil_div(product(depth, Gemm::kStepBytes), kVectorBytes) * kVectorBytes;
  }
  static constexpr uint32_t filter_bytes(uint32_t depth, uint32_t byte_planes) {
    return kVectorBytes + product(byte_planes, byte_plane_size(depth));
  }

  Operand input;
  Operand output;
  Address filters;
  uint32_t vectors;
  uint32_t depth;
  uint32_t groups;
  uint32_t group_planes;
  uint32_t weight_byte_planes;
  int32_t floor;
  Tail tail = {};

  constexpr uint32_t filter_bytes() const { return filter_bytes(depth, weight_byte_planes); }

  bool fits(const Memory& memory) const {
    return (weight_byte_planes == 1 || weight_byte_planes == 2) && tail.suits(depth) &&
           input.can_read(memory, product(groups, depth), vectors) &&
           output.can_write(memory, product(groups, group_planes), vectors) &&
           memory.can_read(filters, product(groups, group_planes, filter_bytes()));
  }
};

// Packs an activation as WideGemm's filters. It is plain rows [groups][outputs][length], whose zero point is 0x80 in
// each byte.
struct Pack {
  static constexpr uint32_t kOpcode = 13;
  static constexpr const char* kName = "Pack";
  Operand input;
  Address output;
  uint32_t groups;
  uint32_t outputs;
  uint32_t length;
  int32_t other_zero_point;  // of the WideGemm's input
  int32_t drop;
  Factor factor;

  constexpr uint32_t depth() const { return ceil_div(uint64_t{length}, kPlaneChannels); }
  constexpr uint32_t group_planes() const { return ceil_div(uint64_t{outputs}, kPlaneChannels); }
  constexpr uint32_t filter_bytes() const { return WideGemm::filter_bytes(depth(), input.byte_planes()); }

  // A group's last plane is filled up with its last row.
  constexpr uint32_t row(uint32_t group, uint32_t index) const {
    return group * outputs + (index < outputs ? index : outputs - 1);
  }

  // Fills in an output's part of a Filter, given the sum of its weights.
  constexpr void describe(WideGemm::Filter& filter, uint32_t channel, int32_t sum) const {
    const int64_t bias = -int64_t{sum} * other_zero_point;
    filter.bias[channel] = static_cast<int32_t>(drop < 0 ? bias << -drop : bias >> drop);
    filter.drop[channel] = drop;
    filter.factor[channel] = factor;
  }

  bool fits(const Memory& memory) const {
    const uint64_t vectors = product(groups, group_planes(), filter_bytes()) / kVectorBytes;
    return length <= WideGemm::kMaxLength && drop > -32 && drop < 32 &&
           input.can_read(memory, product(groups, outputs), ceil_div(length, kVectorBytes)) &&
           vectors < kMaxBufferBytes / kVectorBytes && is_writable(output) &&
           memory.can_read(output, vectors * kVectorBytes);
  }
};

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

// Groups of `length` channels, each starting on a plane. The next three commands work along a group, for every pixel.
struct Groups {
  uint32_t count;
  uint32_t length;
  uint32_t vectors;

  constexpr uint32_t planes() const { return ceil_div(uint64_t{length}, kPlaneChannels); }

  bool can_read(const Memory& memory, const Operand& operand) const {
    return operand.can_read(memory, product(count, planes()), vectors);
  }
  bool can_write(const Memory& memory, const Operand& operand) const {
    return is_writable(operand.start) && can_read(memory, operand);
  }
};

struct Softmax {
  static constexpr uint32_t kOpcode = 16;
  static constexpr const char* kName = "Softmax";
  static constexpr int32_t kRateBits = 10;
  static constexpr int32_t kResultBits = 28;
  Operand input;
  Operand scratch;  // 16-bit; it may be the output
  Operand output;
  Groups groups;
  Factor rate;    // halvings for a step of the input, times 2^kRateBits
  Factor factor;  // scales a probability times 2^kResultBits

  bool fits(const Memory& memory) const {
    return groups.can_read(memory, input) && groups.can_write(memory, scratch) && groups.can_write(memory, output);
  }
};

// Divides by the root of the mean square, after taking off the mean if `centres`.
struct Normalise {
  static constexpr uint32_t kOpcode = 17;
  static constexpr const char* kName = "Normalise";
  static constexpr int32_t kStepBits = 13;
  static constexpr int32_t kResultBits = 17;
  Operand input;
  Operand output;
  Groups groups;
  uint32_t centres;
  int32_t inverse_length;  // 2^(30 + ceil_log2(length)) / length
  int32_t root_epsilon;    // in steps of the input times 2^kStepBits; under 2^29
  Factor factor;           // scales the result times 2^kResultBits

  bool fits(const Memory& memory) const { return groups.can_read(memory, input) && groups.can_write(memory, output); }
};

// Leaves one value for each group, in every channel of a plane.
struct Reduce {
  static constexpr uint32_t kOpcode = 18;
  static constexpr const char* kName = "Reduce";
  static constexpr uint32_t kMaxIndexed = 1U << 15;
  static constexpr int32_t kResultBits = 14;
  enum Operation : uint32_t {
    kSum,         // in steps of the input times 2^(kResultBits - ceil_log2(length))
    kExtreme,     // in steps times 2^kResultBits
    kFirstIndex,  // of the extreme, among up to kMaxIndexed
    kLastIndex,
    kOperationCount
  };
  Operand input;
  Operand output;
  Groups groups;
  uint32_t operation;
  uint32_t least;  // if not 0, the extreme is the least value
  Factor factor;
  int32_t floor;

  bool fits(const Memory& memory) const {
    return operation < kOperationCount && groups.can_read(memory, input) &&
           output.can_write(memory, groups.count, groups.vectors);
  }
};

// Pool for any widths. The result, in steps of the input times 2^(14 - ceil_log2(taps)), is multiplied by its pixel's
// weight, a fraction of 2^31, and then scaled.
struct WidePool {
  static constexpr uint32_t kOpcode = 19;
  static constexpr const char* kName = "WidePool";
  static constexpr int32_t kResultBits = 14;
  static constexpr uint32_t kMaxTaps = 1U << kResultBits;
  Operand input;
  Operand output;
  Address weights;
  uint32_t planes;
  uint32_t taps;
  uint32_t vectors;
  uint32_t reduction;
  Factor factor;
  int32_t floor;

  bool fits(const Memory& memory) const {
    return reduction <= kMean && taps <= kMaxTaps && input.can_read(memory, product(planes, taps), vectors) &&
           output.can_write(memory, planes, vectors) && memory.can_read(weights, product(vectors, kVectorBytes));
  }
};

// Makes each line a weighted sum of a few lines of the input, as a resize does along one axis.
struct Blend {
  static constexpr uint32_t kOpcode = 20;
  static constexpr const char* kName = "Blend";
  static constexpr int32_t kWeightBits = 29;  // so the magnitudes of a line's weights may add up to nearly 4
  static constexpr int32_t kResultBits = 11;
  struct Tap {
    uint32_t line;  // one out of range picks the last
    int32_t weight;
  };
  Operand input;
  Operand output;
  Address weights;  // Tap[lines][taps]
  uint32_t input_lines;
  uint32_t lines;
  uint32_t taps;
  uint32_t vectors;
  Factor factor;  // scales steps of the input times 2^kResultBits

  bool fits(const Memory& memory) const {
    return input.can_read(memory, input_lines, vectors) && output.can_write(memory, lines, vectors) &&
           memory.can_read(weights, product(lines, taps, sizeof(Tap)));
  }
};

}  // namespace hexane::wire
