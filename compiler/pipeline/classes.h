// Holding labels against the number of classes that a model tells apart.
#pragma once

#include "app/files/labels.h"
#include "compiler/ir/graph.h"

namespace hexane {

// The reading of the file that has a name for each class of some output. Fails if there is none. The graph, if there is
// one, shows how many classes an output of indices chooses among.
std::vector<std::string> labels_for_outputs(const Labels& labels, const Path& file, std::span<const TensorSpec> outputs,
                                            const Graph* graph);

}  // namespace hexane
