#pragma once

#include "compiler/transforms/decompose.h"

namespace hexane {

using PassObserver = std::function<void(std::string_view pass, const Graph&)>;

// Every pass between importing a model and calibrating it. A value that keeps its name keeps its meaning. `decomposes`
// picks the ops to replace by simpler ones. The graph is verified after each pass, and shown to any observer.
QuantHints transform(Graph& graph, const OpPredicate& decomposes, const PassObserver& observer = {});

}  // namespace hexane
