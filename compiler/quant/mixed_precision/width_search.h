// auto's search for the cheapest widths.
#pragma once

#include "compiler/quant/mixed_precision/candidates.h"
#include "compiler/quant/mixed_precision/evaluator.h"

namespace hexane {

// Runs a candidate on the held-out samples, in simulation or on its engine.
using Trial = std::function<Verdict(const Quantised&)>;

// dB above the target. Inputs differ, and engines round a little otherwise than ONNX Runtime does.
constexpr double kLeastMargin = 2;

struct Outcome {
  Quantised quantised;
  Verdict verdict;
};

// The cheapest whose noise is surely `margin` dB below the goal's target; or the widest, if even those miss the target.
Outcome cheapest_widths(Candidates candidates, const Judge& judge, const Trial& trial, double margin);

}  // namespace hexane
