#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// The MACs of a node as ONNX has it, which has its outputs. Those of its subgraphs are not among them.
double onnx_macs(const Graph& graph, const Node& node);

}  // namespace hexane
