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

// Some nodes for the NPU, in order, with what they read from the others and give to them.
Partition partition_of(const Graph& graph, std::vector<size_t> nodes);

// In a piece for the CPU, since the time that ONNX Runtime takes to optimise one grows with the square of its nodes.
constexpr size_t kMostCpuNodes = 2048;

// Orders the nodes so that they change sides as seldom as possible.
std::vector<Partition> partition(const Graph& graph, const std::vector<bool>& on_npu);

}  // namespace hexane
