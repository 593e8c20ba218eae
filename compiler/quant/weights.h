#pragma once

#include "compiler/quant/quantise.h"

namespace hexane {

// For a node with weights, whose input and output have their encodings.
void quantise_weights(Graph& graph, Node& node, const Statistics& statistics, int bits, const Abilities& abilities);

// The nearest int32.
int32_t quantise_bias(double bias, double scale);

}  // namespace hexane
