// What QNN accepts and then computes wrongly, for some inputs only, so that a check on one input could miss it. Each
// case was seen on its emulator.
#pragma once

#include <map>
#include <string>

#include "compiler/ir/graph.h"

namespace hexane::qnn {

// Why nodes must run on the CPU, by position.
using Reasons = std::map<size_t, std::string>;

Reasons beyond_limits(const Graph& graph);

// Part of `beyond_limits`: the nodes that could get an integer wrong, for some input to the model.
Reasons inexact_integer_nodes(const Graph& graph);

}  // namespace hexane::qnn
