#pragma once

#include "compiler/graph/graph.h"
#include "compiler/quant/quantise.h"

namespace hexane {

// A tensor has one scale, so its widest channel sets the step for all. This stretches the narrow channels in the
// weights that produce them, and shrinks them again in the weights that read them. The float outputs stay as they were.
// It needs 8 samples or more, to tell which channels really are narrow.
void equalise(Graph& graph, const Statistics& statistics, const Recipe& recipe);

}  // namespace hexane
