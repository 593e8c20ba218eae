// How QNN's sums of products differ from ONNX's, as measured on its emulator.
//
// With 16-bit activations and weights of 8 bits or 4, it sums in units of 256. It truncates the products' sum and the
// bias to those, and rounds the term for the input's zero point. That lowers every output by about a unit, layer after
// layer.
//
// On v68 and v69, and in some depthwise kernels everywhere, the output's zero point is part of the bias. So it is
// truncated too, and any error in the multiplier shifts the whole channel.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "runtime/soc/architecture.h"

namespace hexane::qnn {

// Whether the node is a Conv with one filter for each channel.
bool is_depthwise(const Graph& graph, const Node& node);

// A tiny multiplier from a sum to its output wraps round, and the output is then noise. This coarsens the weights of
// the channels, all but dead, that have one.
void raise_tiny_multipliers(Graph& graph, Node& node);

// Whether the node is a MatMul with such a multiplier.
bool is_too_faint(const Graph& graph, const Node& node);

// Gives a node with weights the nearest biases to its own that QNN can apply without an error in the mean.
void round_biases(Graph& graph, Node& node, const Architecture& architecture);

// Gives the node the biases that make up for what QNN truncates.
void offset_truncation(Graph& graph, Node& node, const Architecture& architecture);

// Nodes that give ONNX Runtime the result that QNN then has. Truncating can double the noise of a depthwise layer.
std::vector<Node> with_truncated_sums(Graph& graph, Node node, const Architecture& architecture);

}  // namespace hexane::qnn
