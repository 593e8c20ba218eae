// What the user wants of quantisation, and what an engine can do.
#pragma once

#include <compare>
#include <string>
#include <vector>

namespace hexane {

// How a node reads its inputs, writes its output and stores its weights.
struct Recipe {
  std::string_view name;
  int activation_bits;  // 0 for a float recipe
  int weight_bits;

  bool is_integer() const { return activation_bits > 0; }
  // If so, the widths are only where the mixed-precision search starts.
  bool is_auto() const { return name == "auto"; }
};

// Another recipe for some nodes.
struct Override {
  std::string pattern;  // a node's name, or a glob
  Recipe recipe;

  bool matches(const std::string& node) const;
};

// dB. Below this, an output is no longer the model's answer.
constexpr double kLeastUsableSqnr = 20;

struct Goal {
  Recipe recipe;
  std::vector<Override> overrides;  // the last that matches counts
  double target_sqnr;               // for auto, in dB
  bool is_default = false;          // the user named neither widths nor a target, and so expects a usable package
  bool may_use_float = true;        // auto may keep nodes in float

  // Null if none matches.
  const Recipe* override_for(const std::string& node) const;
};

struct CostModel;

// What an engine can do on one chip. In these comments, "it" is the engine.
struct Capabilities {
  // If it keeps only this many bits of a requantising multiplier, weight scales are chosen to make them exact.
  int multiplier_bits = 0;
  // A node's inputs and output may differ in width. If not, nodes get conversions.
  bool mixes_widths = false;
  // It quantises the constants of nodes without weights itself.
  bool takes_float_constants = false;
  // It does not round inside a chain of pointwise nodes. The values there get 16 bits, in case it does store one.
  bool fuses_pointwise = false;
  // It would round a MatMul's second operand again, were that not symmetric.
  bool symmetric_matmul = false;
  // A MatMul's second operand has 16 bits at no extra cost. If not, it is converted to 8 unless weights would have 16.
  bool wide_matmul = true;
  // Weights can have 16 bits.
  bool wide_weights = true;
  // A depthwise convolution is far quicker if its sums fit 32 bits, which leaves its weights about 13 of their 16.
  bool narrow_depthwise = false;
  // A product of 16 bits by 16 is quicker if it leaves out that of the low bytes.
  bool approximates = false;
  // How long a node takes at some widths. Null if nothing is known but that it goes with the bytes multiplied.
  const CostModel* costs = nullptr;
  // These two are for a graph with state. It finds the scales of each token's activations as it runs; if not, each
  // activation has one scale, from calibration.
  bool dynamic_scales = false;
  // With static scales, 4-bit weights can still have a scale for each block.
  bool block_weights = false;

  auto operator<=>(const Capabilities&) const = default;
};

}  // namespace hexane
