// A model's methods at any choice of widths, for the mixed-precision search to try.
#pragma once

#include <deque>

#include "compiler/quant/encode.h"
#include "compiler/transforms/gains.h"

namespace hexane {

// For each method. The two graphs of a method have the same node positions and value ids.
struct Quantised {
  std::vector<Graph> equalised;  // still in float
  // Every float activation has an unsigned encoding. Weights are signed, with a scale for each output channel, and
  // biases int32 in units of that times the scale in which the input is read. With 8-bit activations, no sum can
  // overflow 32 bits. Nodes that are kept in float, or meet infinities or NaNs, are not marked as quantised.
  std::vector<Graph> methods;
  std::vector<Gains> gains;
  std::vector<ClampRanges> clamp_ranges;
};

// What calibration has learnt of a model's methods.
struct Calibrated {
  std::vector<Graph> methods;  // equalised
  std::vector<QuantHints> hints;
  std::vector<Gains> gains;
  Goal goal;
  Statistics statistics = {};
  WeightRounder rounder{statistics};
};

// One thing that auto can raise to 16 bits: a shared-encoding group, or a node's weights. Where a MatMul's second
// operand is narrowed, that counts as its weights.
struct Promotion {
  Widening widening;
  double cost = 0;         // the time that it adds, in the engine's unit
  double noise = 0;        // that it would remove from the outputs, as a share of their energy
  double sensitivity = 0;  // that noise, over the relative noise of its own rounding
};

// The methods for one engine, with certain nodes in float and the others at any widths.
class Candidates {
 public:
  // Nodes are given by name. `model` must outlive this.
  Candidates(Calibrated& model, const Capabilities& capabilities, const std::set<std::string>& in_float = {});
  Candidates(const Candidates&) = delete;

  const Goal& goal() const { return model_.goal; }
  const Capabilities& capabilities() const { return capabilities_; }
  std::span<const Graph> methods() const { return methods_; }
  const Ranges& ranges(size_t method) const { return ranges_[method]; }

  // Gives each 16-bit value the more headroom, the less sensitive the outputs are to its rounding.
  void share_headroom(std::span<const Promotion> promotions);
  // Makes 16-bit values reach only as far as inputs are likely to.
  void drop_headroom();

  Widening all_activations() const;
  Widening everything() const;

  Encoded method_at(size_t method, const Widening& widening) const;
  Quantised at(const Widening& widening) const;

 private:
  Calibrated& model_;
  Capabilities capabilities_;
  std::vector<Graph> methods_;
  std::deque<Ranges> ranges_;
};

}  // namespace hexane
