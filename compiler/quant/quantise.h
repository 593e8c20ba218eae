#pragma once

#include "compiler/graph/graph.h"
#include "compiler/quant/calibrate.h"
#include "compiler/quant/recipe.h"

namespace hexane {

// Gives every float activation an unsigned encoding. Weights become signed, with a scale for each output channel, and
// biases int32 in units of the scale that the input is read in times that. With 8-bit activations, no sum can overflow
// 32 bits. Nodes keep their positions and values their ids.
Graph quantise(const Graph& graph, const Statistics& statistics, const Goal& goal, const Abilities& abilities);

}  // namespace hexane
