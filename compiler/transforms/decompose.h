#pragma once

#include <functional>

#include "compiler/ir/graph.h"

namespace hexane {

using OpPredicate = std::function<bool(Op)>;

// Replaces the nodes of the ops that are picked by their decompositions, where those apply.
void decompose(Graph& graph, const OpPredicate& picks);

}  // namespace hexane
