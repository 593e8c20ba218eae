// A class that no sample showed must still be able to win, and its probability to reach 1.
#pragma once

#include "compiler/quant/analysis/parts.h"
#include "compiler/quant/calibration/calibrate.h"
#include "compiler/transforms/passes.h"

namespace hexane {

// Widens the minimum ranges of the probabilities among the parts, of the scores that lead to them or to an ArgMax, and
// of the floats that are cast from indices.
void add_minimum_ranges(const Graph& graph, const Parts& parts, const Statistics& statistics, QuantHints& hints);

}  // namespace hexane
