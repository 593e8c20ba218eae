// Nodes that run on the NPU together or not at all.
#pragma once

#include "compiler/engines/qnn/limits.h"

namespace hexane::qnn {

// Positions, in order.
using Group = std::vector<size_t>;

// The nodes that are kept in float, with those of them that they pass values to.
std::vector<Group> find_float_groups(const Graph& graph);

// Pointwise nodes that together are one function of one value.
std::vector<Group> find_pointwise_chains(const Graph& graph);

// Removes and returns the groups in which some node has a reason to run on the CPU, and gives their other nodes one.
std::vector<Group> extract_groups(std::vector<Group>& groups, Reasons& reasons, const Graph& graph);

}  // namespace hexane::qnn
