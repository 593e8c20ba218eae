#pragma once

#include <onnx-ml.pb.h>

#include "compiler/ir/graph.h"

namespace hexane {

// The MACs of nodes that are not in the graph, but read these values of it: with a Loop's or Scan's body for each
// iteration, and an If's dearer branch. Where data decides a size, it is an estimate from a made-up input.
double count_macs(std::span<const onnx::NodeProto* const> nodes, const Graph& graph, std::span<const ValueId> inputs);

}  // namespace hexane
