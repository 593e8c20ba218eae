// How QNN's sums of products differ from ONNX's, as measured on its emulator.
//
// With 16-bit activations and weights of 8 or 4 bits, QNN sums in units of 256. It truncates the products' sum and the
// bias to whole units, and rounds the term for the input's zero point. That lowers every output by about a unit.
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

// A tiny requantisation multiplier wraps round, and the output is then noise. This coarsens the weights of the channels
// that have one, which are nearly dead anyway.
void raise_tiny_multipliers(Graph& graph, Node& node);

// Whether the node is a MatMul with a tiny multiplier.
bool has_tiny_multiplier(const Graph& graph, const Node& node);

// Gives a node with weights the nearest biases to its own that QNN can apply without an error in the mean.
void round_biases(Graph& graph, Node& node, const Architecture& architecture);

// Gives the node the biases that make up for what QNN truncates.
void offset_truncation(Graph& graph, Node& node, const Architecture& architecture);

// Nodes with which ONNX Runtime reproduces QNN's truncation, which can double the noise of a depthwise layer.
std::vector<Node> with_truncated_sums(Graph& graph, Node node, const Architecture& architecture);

}  // namespace hexane::qnn
