// The ops, and what passes may ask about them. ops.inc has a row for each.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/base/tensor.h"

namespace hexane {

class Builder;
struct Graph;
struct Node;
using ValueId = uint32_t;

enum class Op : uint8_t {
#define HEXANE_OP(name, ...) k##name,
#include "compiler/ir/ops.inc"
#undef HEXANE_OP
};

// Flags, which `|` combines.
enum class Trait : uint32_t {
  kNone = 0,
  kPointwise = 1 << 0,    // each output element depends only on the same element of the broadcast inputs
  kSelects = 1 << 1,      // each output element is one of the first input's, so the two can share an encoding
  kAbsorbsRelu = 1 << 2,  // the output is computed afresh, so a Relu after it costs nothing
  kKeepsGains = 1 << 3,   // scaling a channel of every input by a positive factor scales that of the output alike
  kWeighted = 1 << 4,     // it always has constant weights and a bias, with a scale for each output channel
  kPool = 1 << 5,
  kReduction = 1 << 6,         // over the axes in its second input
  kArgExtreme = 1 << 7,        // it gives the index of the largest or least along an axis
  kSoftmax = 1 << 8,           // or its logarithm
  kRowNorm = 1 << 9,           // it normalises the axes from one on, and has a gain for each of their elements
  kChannelNorm = 1 << 10,      // it normalises each channel or group of them, and has a gain for each channel
  kIndexed = 1 << 11,          // its second input holds indices into its first
  kChooses = 1 << 12,          // the least change in an input can change its result altogether
  kRandom = 1 << 13,           // two runs give different results
  kTakesWeights = 1 << 14,     // its second and third inputs, if constant, are quantised as weights and a bias
  kTakesParameters = 1 << 15,  // the inputs after its first are settings, such as bounds, and are never quantised
  kGivesBools = 1 << 16,
  kGivesProbabilities = 1 << 17,
  kFused = 1 << 18,       // it stands for ops that a model could as well have listed, whose results need no extra bits
  kPositional = 1 << 19,  // it depends on where in a text the run's tokens are; exported, they are at its start
};
constexpr Trait operator|(Trait a, Trait b) { return Trait{static_cast<uint32_t>(a) | static_cast<uint32_t>(b)}; }
constexpr bool overlap(Trait a, Trait b) { return (static_cast<uint32_t>(a) & static_cast<uint32_t>(b)) != 0; }

// The shape of a node's first output, or none if that depends on data. Fails if the inputs do not suit the op.
using ShapeRule = std::optional<Shape>(const Graph&, const Node&);
// Multiply-accumulates, in which the NPU's share of the work is counted. A double, since they can pass 64 bits.
using MacCount = double(const Graph&, const Node&);
// The values that stand for each of a node's outputs. Empty if the node stays, and then nothing has been built.
using Replacement = std::vector<ValueId>;
// Builds a node's results from simpler ops.
using Decomposition = Replacement(const Node&, Builder&);

struct OpInfo {
  Op op;
  std::string_view name;
  Trait traits;
  std::string_view attributes;  // the names of those that Hexane understands, between spaces
  ShapeRule* shape;             // null if only import makes such nodes, and asks ONNX Runtime
  MacCount* macs;               // null for none
  Decomposition* decompose;     // null for none

  // Whether it has any of these traits.
  bool is(Trait wanted) const { return overlap(traits, wanted); }
  bool has_attribute(std::string_view attribute) const;
};

std::span<const OpInfo> all_ops();
const OpInfo& info(Op op);

}  // namespace hexane
