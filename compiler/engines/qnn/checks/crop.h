// The emulator is slow, so a large node is checked on a part of its tensors.
#pragma once

#include <map>

#include "compiler/ir/graph.h"
#include "runtime/ort/session.h"

namespace hexane::qnn {

// Roughly, in nanoseconds.
double emulation_cost(const Graph& graph, const Node& node);

// The node with values of its own, which are added to the graph. Where its op allows, they are cut down until it costs
// no more than `most`.
Node cropped(Graph& graph, const Node& node, double most);

// The middle of a tensor.
Tensor cropped(const ort::View& tensor, const Shape& shape);

}  // namespace hexane::qnn
