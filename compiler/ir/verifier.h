#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// Fails, naming the node or value, unless: each value is defined once and before it is read; no two nodes, or values
// in use, share a name; and each node has only its op's attributes, and the shape that its op's rule gives.
void verify(const Graph& graph);

}  // namespace hexane
