#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// Folds the scales on queries, keys and scores into the projections' weights, and drops a softmax's guard against NaN.
void simplify_attention(Graph& graph);

}  // namespace hexane
