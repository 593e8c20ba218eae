#pragma once

#include "compiler/graph/graph.h"
#include "compiler/quant/calibrate.h"

namespace hexane {

// 8a8w: every activation gets an asymmetric uint8 encoding, weights become int8 with a scale for each output channel,
// and biases int32 in units of the input's scale times that. No sum of a weighted node can overflow 32 bits.
void quantise(Graph& graph, const Statistics& statistics);

}  // namespace hexane
