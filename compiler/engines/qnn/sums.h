// How QNN's sums of products differ from ONNX's, as measured on its emulator.
//
// With 16-bit activations and weights of 8 bits or 4, it sums in units of 256. It truncates the products' sum and the
// bias to those, and rounds the term for the input's zero point. That lowers every output by about a unit, layer after
// layer.
#pragma once

#include <cstdint>
#include <vector>

#include "compiler/graph/graph.h"
#include "runtime/soc/architecture.h"

namespace hexane::qnn {

// A tiny multiplier from a sum to its output wraps round, and the output is then noise. This coarsens the weights of
// the channels, all but dead, that have one.
void raise_tiny_multipliers(Graph& graph, Node& node);

// Whether the node is a MatMul with such a multiplier.
bool is_too_faint(const Graph& graph, const Node& node);

// For each output channel of a node with weights, the nearest bias to its own that QNN can apply without an error in
// the mean.
std::vector<int32_t> reachable_biases(const Graph& graph, const Node& node);

// If QNN truncates the node's sums, gives it the biases with which QNN arrives at those.
void offset_truncation(Graph& graph, Node& node, const Architecture& architecture);

}  // namespace hexane::qnn
