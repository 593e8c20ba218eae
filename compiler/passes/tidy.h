#pragma once

#include "compiler/graph/graph.h"

namespace hexane {

// Removes the nodes that change nothing, and the copies that passes leave behind.
void tidy(Graph& graph);

// Turns each pair of QuantizeLinear and DequantizeLinear into the given encoding of a value.
void strip_quantisers(Graph& graph);

}  // namespace hexane
