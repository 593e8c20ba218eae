#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// Removes the nodes that change nothing, and the copies that passes leave behind.
void canonicalise(Graph& graph);

// Turns each pair of QuantizeLinear and DequantizeLinear into the QDQ encoding of a value.
void strip_quantisers(Graph& graph);

// Gives what only a Clip reads the encoding of the Clip's output. Rounding to the same steps twice changes no result.
void share_qdq_across_clips(Graph& graph);

}  // namespace hexane
