// A value's clamp range: clamping to it changes no output, so its encoding may saturate there. A Softmax ignores scores
// far below a row's largest, and an activation function what lies on its flat tails. That is also what lets attention
// masks be quantised, whose -10000 or -infinity would otherwise take up the whole range.
#pragma once

#include "compiler/quant/analysis/bounds.h"
#include "compiler/quant/analysis/curves.h"
#include "compiler/quant/calibration/calibrate.h"

namespace hexane {

// The vectors are indexed by shared-encoding group.
struct ClampAnalysis {
  std::vector<Interval> intervals;  // each includes zero
  // Whether a mask can take the value to the ends of its clamp range, even if no sample did.
  std::vector<bool> is_masked;
  // For a node's position and one of its inputs: a constant to read in place of a mask's huge one, to the same effect.
  std::map<std::pair<size_t, size_t>, Tensor> softer_constants;
};

// For encodings of this many bits. A graph output's clamp range is its bounds.
ClampAnalysis find_clamp_ranges(const Graph& graph, const Flow& flow, const Statistics& statistics,
                                const std::map<ValueId, Curve>& curves, std::span<const Bounds> bounds, int bits);

}  // namespace hexane
