// The encodings that a model which is already quantised comes with.
#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// What a QuantizeLinear or DequantizeLinear rounds to, if that is constant and in 8 or 16 bits. One scale gives the
// unsigned encoding that has the same steps. Of several, only the scales are kept, for `qdq_for_weights`.
std::optional<Encoding> qdq_of(const Graph& graph, const Node& node, DataType stored);

// The narrowest symmetric encoding, of up to 16 bits, for weights that lie on these steps: one scale, or one for each
// output. None if they do not.
std::optional<Encoding> qdq_for_weights(const Tensor& weights, std::vector<float> scales);

bool same_steps(const std::optional<Encoding>& a, const std::optional<Encoding>& b);

}  // namespace hexane
