// Runs nodes by themselves on Qualcomm's emulator, each on the inputs that the float model gives it, and compares them
// with the same nodes on ONNX Runtime's CPU provider.
#pragma once

#include "compiler/engines/qnn/checks/examples.h"
#include "compiler/engines/qnn/legalise.h"
#include "compiler/engines/qnn/limits.h"
#include "compiler/engines/qnn/plugin/backend.h"
#include "runtime/soc/architecture.h"

namespace hexane::qnn {

// What a check works with.
struct Bench {
  const Graph& graph;  // as it is meant to run, with the same positions and ids as the examples' graph
  const Examples& examples;
  const Backend& backend;
  const Architecture& architecture;
};

// Of these nodes, those that QNN gets wrong, or fails on. In a large graph, one stands for the others that have its op,
// attributes and widths.
Reasons probe_nodes(const Bench& bench, const std::vector<size_t>& positions, Form form);

// The nodes of those groups whose results in FP16 are not float's.
Reasons probe_float_groups(const Bench& bench, const std::vector<std::vector<size_t>>& groups);

// What the nodes give on the CPU.
std::vector<Tensor> run_on_cpu(const Runner& runner, const std::vector<Tensor>& inputs);

// The encoding that a node holds a value in; none for FP16, or an integer.
inline std::optional<Encoding> encoding_in(const Graph& graph, const Node& node, ValueId id) {
  return node.quantised ? graph.values[id].encoding : std::nullopt;
}

}  // namespace hexane::qnn
