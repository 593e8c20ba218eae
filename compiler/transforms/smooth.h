// Smoothing, after SmoothQuant: scales channels of a language model's activations, and the weights on either side of
// them by the inverse, so that one scale suits each tensor. The logits stay as they were.
//
// - Keys and values are scaled to just fill -1..1, for the KV cache. Queries take the inverse, times 1/sqrt(size).
// - Units of a feed-forward network that have outliers on some tokens are scaled down, and their weights up.
#pragma once

#include <set>

#include "compiler/interpreter/memo.h"
#include "compiler/interpreter/tokens.h"
#include "compiler/transforms/rotate.h"

namespace hexane {

struct Smoothed {
  Graph graph;
  std::set<ValueId> outlier_matrices;  // some of whose columns have been scaled far above the others
};

Smoothed smooth(EditedGraph model, const TokenSamples& samples, const Memo& memo);

}  // namespace hexane
