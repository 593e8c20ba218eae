#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// Every pass between importing a model and calibrating it. A value that keeps its name keeps its meaning.
Graph prepare(Graph graph, bool for_hvx);

}  // namespace hexane
