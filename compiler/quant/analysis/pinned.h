// Some nodes turn the least noise into a wholly different output: a TopK swaps two rows that nearly tie, and a random
// op needs no noise at all. To judge quantisation, their outputs are pinned to those of the float run, and what they
// choose by is judged instead.
#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

bool draws_at_random(const Node& node);
bool is_pinned(const Node& node);

std::vector<Node> unpinned(std::span<const Node> nodes);

// The outputs of the pinned nodes.
std::vector<ValueId> pinned_values(const Graph& graph);

// For each value, whether it depends on such a node.
std::vector<bool> downstream_of(const Graph& graph, bool (*is_source)(const Node&));

// The activations that decide a pinned node's choice, or an integer or bool among `results`.
std::vector<ValueId> deciding_values(const Graph& graph, std::span<const ValueId> results);

}  // namespace hexane
