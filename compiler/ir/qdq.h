// The encodings that a model which is already quantised comes with.
#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// What a QuantizeLinear or DequantizeLinear rounds to, if that is constant and in 8 or 16 bits. One scale gives the
// unsigned encoding that has the same steps. Of several, only the scales are kept, for `given_for_weights`.
std::optional<Encoding> given_by(const Graph& graph, const Node& node, DataType stored);

// For the output of a node whose inputs are all constant.
std::optional<Encoding> given_by_folding(const Graph& graph, const Node& node);

// The narrowest symmetric encoding, of up to 16 bits, for weights that lie on these steps: one scale, or one for each
// output. None if they do not.
std::optional<Encoding> given_for_weights(const Tensor& weights, std::vector<float> scales);

bool same_steps(const std::optional<Encoding>& a, const std::optional<Encoding>& b);

}  // namespace hexane
