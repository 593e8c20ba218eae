// Cuts a graph into partitions, each of which runs on the NPU or on the CPU.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"

namespace hexane {

// Nodes that run together, on the NPU or on the CPU.
struct Partition {
  bool on_npu;
  std::vector<size_t> nodes;  // positions in the graph
  std::vector<ValueId> inputs = {};
  std::vector<ValueId> outputs = {};
};

// All the nodes, with the graph's own inputs and outputs.
Partition whole(const Graph& graph);

// A partition for the NPU of just these nodes, in order, with the values that cross its boundary.
Partition partition_of(const Graph& graph, std::vector<size_t> nodes);

// The most nodes in a partition for the CPU, since ONNX Runtime takes quadratic time to optimise one.
constexpr size_t kMostCpuNodes = 2048;

// Orders the nodes so that they change sides as seldom as possible. If any of the graph's outputs are constants, a last
// partition for the CPU, with no nodes, gives those.
std::vector<Partition> partition(const Graph& graph, const std::vector<bool>& on_npu);

}  // namespace hexane
