#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// Spells out Attention, RotaryEmbedding and what ONNX Runtime's optimiser fuses, in ops that every engine has.
void unfuse_transformer_ops(Graph& graph);

// Folds the scales on queries, keys and scores into the projections' weights, and drops a softmax's guard against NaN.
void simplify_attention(Graph& graph);

}  // namespace hexane
