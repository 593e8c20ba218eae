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
//
// A plane is several times quicker to finish if its Filter `is_quick`.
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

    // Whether the factors are their mantissas alone, and every channel drops so many bits.
    constexpr bool is_quick(int32_t bits) const {
      int32_t differences = 0;
      for (uint32_t c = 0; c < kPlaneChannels; ++c) differences |= (drop[c] ^ bits) | factor[c].shift | factor[c].boost;
      return differences == 0;
    }
  };

  // The drop of a quick plane. None is quick with an 8-bit input and 16-bit weights.
  static constexpr int32_t quick_drop(uint32_t input_byte_planes, uint32_t weight_byte_planes) {
    return 8 * static_cast<int32_t>(input_byte_planes + weight_byte_planes) - 24;
  }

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
  // 1 leaves out the product of the two low byte planes, which is a quarter of the work at 16 bits on both sides.
  uint32_t first_product = 0;

  constexpr uint32_t filter_bytes() const { return filter_bytes(depth, weight_byte_planes); }
  constexpr uint32_t products() const { return input.byte_planes() * weight_byte_planes - first_product; }

  bool fits(const Memory& memory) const {
    return (weight_byte_planes == 1 || weight_byte_planes == 2) && tail.suits(depth) &&
           first_product <= (input.byte_planes() - 1) * (weight_byte_planes - 1) &&
           input.can_read(memory, product(groups, depth), vectors) &&
           output.can_write(memory, product(groups, group_planes), vectors) &&
           memory.can_read(filters, product(groups, group_planes, filter_bytes()));
  }
};

// WideGemm for a few pixels, with outputs in the lanes as Gemv has them. Each block of 32 output planes has a Filter,
// followed by int8 weights[depth][byte planes][4 outputs][32 planes][4 inputs].
struct WideGemv {
  static constexpr uint32_t kOpcode = 36;
  static constexpr const char* kName = "WideGemv";
  struct Filter {
    int32_t bias[kPlaneChannels][kLanes];
    int32_t drop[kPlaneChannels][kLanes];
    int32_t mantissa[kPlaneChannels][kLanes];  // the factor, as a fraction of 2^31
  };
  static constexpr int32_t kLeastDrop = -15;
  static constexpr int32_t kMostDrop = 31;

  Operand input;
  Operand output;
  Address filters;
  uint32_t pixels;
  uint32_t depth;
  uint32_t planes;
  uint32_t weight_byte_planes;
  int32_t floor;

  constexpr uint32_t blocks() const { return ceil_div(planes, kLanes); }
  constexpr uint32_t step_bytes() const { return weight_byte_planes * Gemv::kStepBytes; }
  constexpr uint32_t filter_bytes() const { return sizeof(Filter) + product(depth, step_bytes()); }

  bool fits(const Memory& memory) const {
    return (weight_byte_planes == 1 || weight_byte_planes == 2) && pixels <= kLanes &&
           input.can_read(memory, depth, 1) && output.can_write(memory, planes, 1) &&
           memory.can_read(filters, product(blocks(), filter_bytes()));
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

// The mean of all pixels of each image, for any widths. The sums of the byte planes are shifted to their places, less
// `drop` bits, and added to the bias. The factor scales the total.
struct GlobalMean {
  static constexpr uint32_t kOpcode = 37;
  static constexpr const char* kName = "GlobalMean";
  static constexpr uint32_t kMaxDrop = 8;
  Operand input;
  Operand output;
  uint32_t planes;
  uint32_t batch;
  uint32_t pixels;  // of one image
  uint32_t drop;
  int32_t bias;
  Factor factor;
  int32_t floor;

  bool fits(const Memory& memory) const {
    return drop <= kMaxDrop && input.can_read(memory, planes, ceil_div(product(batch, pixels), kLanes)) &&
           output.can_write(memory, planes, ceil_div(batch, kLanes));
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
