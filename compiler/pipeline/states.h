// The pairs that --state ties. Until the package is finished, they stay among its methods' inputs and outputs.
#pragma once

#include "compiler/ir/graph.h"
#include "runtime/package/package.h"

namespace hexane {

// Gives the graphs their ties, from texts of the form OUTPUT:INPUT.
void tie_states(std::span<const std::string> texts, std::span<Graph> methods);

// Takes the tied inputs out of each method's list, and the tied outputs too unless it has no others.
void record_states(std::span<const Graph> methods, index::IndexT& index);

}  // namespace hexane
