// Mixed precision: auto's searches for the cheapest widths, and for the nodes that must stay in float.
#pragma once

#include "compiler/quant/mixed_precision/candidates.h"
#include "compiler/quant/mixed_precision/evaluator.h"

namespace hexane {

// Runs a candidate on the held-out samples, in simulation or on its engine.
using Trial = std::function<NoiseEstimate(const Quantised&)>;

// dB above the target. Inputs differ, and engines round a little otherwise than ONNX Runtime does.
constexpr double kLeastMargin = 1;

// Every promotion to 16 bits, with those that remove the most noise for their cost first.
std::vector<Promotion> rank_promotions(const Candidates& candidates, const Evaluator& evaluator);

struct Decision {
  Quantised quantised;
  std::optional<NoiseEstimate> estimate = {};     // by which auto chose
  std::vector<std::string> notes = {};            // what it chose
  std::vector<std::string> wanted_in_float = {};  // the nodes, described, that --no-fallback kept from float
};

// The cheapest widths whose SQNR is surely `margin` dB above the goal's target; or the widest, if even those miss it.
Decision cheapest_widths(Candidates candidates, const Evaluator& evaluator, const Trial& trial, double margin);

// The names of the fewest nodes that must stay in float, with all others at their widest, for the noise to be within
// `allowed`. Empty if no choice of nodes does that. The model needs histograms of all its activations.
std::set<std::string> fewest_float_nodes(Calibrated& model, const Capabilities& capabilities, const Trial& trial,
                                         double allowed, size_t most_trials);

}  // namespace hexane
