// Checks QNN's results on Qualcomm's emulator, against the same nodes on ONNX Runtime's CPU provider: first each node
// by itself, on the inputs that the float model gives it, and then each compiled partition.
#pragma once

#include "compiler/engines/qnn/checks/examples.h"
#include "compiler/engines/qnn/legalise.h"
#include "compiler/engines/qnn/limits.h"
#include "compiler/transforms/partition.h"

namespace hexane::qnn {

struct CheckContext {
  const Graph& graph;  // as it is meant to run, with the same positions and ids as the examples' graph
  const std::vector<std::vector<Node>>& lowered;  // for each of the graph's nodes, the nodes that do its work
  const Examples& examples;
  const Backend& backend;
  const Architecture& architecture;
};

// The nodes at these positions that QNN gets wrong, or fails on. In a large graph, one node stands for the others that
// have its op, attributes and widths.
Reasons check_nodes(const CheckContext& context, const std::vector<size_t>& positions, Variant variant);

// The nodes of the groups whose results in FP16 differ from float's.
Reasons check_float_groups(const CheckContext& context, const std::vector<std::vector<size_t>>& groups);

// The model that QNN compiles for a partition.
OnnxBytes model_of(const CheckContext& context, const Partition& partition);

// The values that such a model knows by these names.
std::vector<ValueId> values_named(const std::vector<std::string>& names, const Graph& method,
                                  const std::vector<ValueId>& ids);

// Each of these bisects a partition for one node: the one that QNN fails to compile; the one that it refuses without
// naming it; and the first, if any, from which the binary's results are wrong.
Reasons find_failure(const CheckContext& context, const Partition& partition, const std::string& failure);
Reasons find_refusal(const CheckContext& context, const Partition& partition, const std::string& refusal);
Reasons find_error(const CheckContext& context, const Partition& partition, const ContextGraph& binary);

// Roughly how long the emulator takes over a node, in nanoseconds.
double emulation_cost(const Graph& graph, const Node& node);

// A copy of the node with new values, which are cropped, where its op allows, until it costs no more than `most`.
Node cropped(Graph& graph, const Node& node, double most);

// The middle of a tensor.
Tensor cropped(const TensorView& tensor, const Shape& shape);

// The encoding that a node holds a value in; none for FP16, or an integer.
inline std::optional<Encoding> encoding_in(const Graph& graph, const Node& node, ValueId id) {
  return node.quantised ? graph.values[id].encoding : std::nullopt;
}

}  // namespace hexane::qnn
