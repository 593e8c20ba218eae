// The part of a value's range that its readers can feel. A Softmax ignores scores far below a row's largest, and an
// activation function what lies on its flat parts, so an encoding may saturate there. That is also what lets attention
// masks be quantised, whose -10000 or -infinity would otherwise take up the whole range.
#pragma once

#include "compiler/quant/analysis/bounds.h"
#include "compiler/quant/analysis/curves.h"
#include "compiler/quant/calibration/calibrate.h"

namespace hexane {

// Indexed by leader.
struct Felt {
  std::vector<Interval> intervals;  // each includes zero
  // A mask can take the value to the ends of its interval, even if no sample did.
  std::vector<bool> is_masked;
  // For a node's position and one of its inputs: a constant to read in place of a mask's huge one, to the same effect.
  std::map<std::pair<size_t, size_t>, Tensor> softer_constants;
};

// For encodings of this many bits. An output is felt as far as its bounds.
Felt find_felt(const Graph& graph, const Flow& flow, const Statistics& statistics,
               const std::map<ValueId, Curve>& curves, std::span<const Bounds> bounds, int bits);

}  // namespace hexane
