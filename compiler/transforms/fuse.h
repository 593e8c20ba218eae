#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// Folds a node into the one before it, where it alone reads that node's output: a scale or offset for each channel
// (batch norm, a bias) into weights, and a Relu into any op that absorbs one. Frees the constants left unused.
void fuse(Graph& graph);

}  // namespace hexane
