// Some nodes turn the least noise into a wholly different output: a TopK swaps two rows that nearly tie, and a random
// op needs no noise at all. To evaluate quantisation, their outputs are pinned to those of the float run, and the
// values that they choose by are evaluated instead.
#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

constexpr Trait kPinnedTraits = Trait::kRandom | Trait::kChooses;

std::vector<Node> unpinned(std::span<const Node> nodes);

// The outputs of the pinned nodes.
std::vector<ValueId> pinned_values(const Graph& graph);

// For each value, whether it depends on a node with any of these traits.
std::vector<bool> downstream_of(const Graph& graph, Trait traits);

// The activations that decide a pinned node's choice, or an integer or bool among `results`.
std::vector<ValueId> deciding_values(const Graph& graph, std::span<const ValueId> results);

}  // namespace hexane
