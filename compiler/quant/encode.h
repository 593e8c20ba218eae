// Gives a method's values their encodings, and quantises its constants.
#pragma once

#include "compiler/quant/calibration/ranges.h"
#include "compiler/quant/weights/weights.h"
#include "compiler/quant/widths.h"

namespace hexane {

// Clamping a value to its range changes no output (a Sigmoid is flat beyond it, say), so its encoding may saturate
// there.
using ClampRanges = std::map<ValueId, Interval>;

struct Encoded {
  Graph graph;
  ClampRanges clamp_ranges;
  std::vector<double> weight_noise;  // for each node: what its weights' rounding adds to the variance of an output
};

// The method at these widths, as Quantised::methods describes it.
Encoded encode(const Ranges& ranges, const Widths& widths, const Capabilities& capabilities, WeightRounder& rounder);

}  // namespace hexane
