// How many classes a model tells apart, and whether its labels fit that.
#pragma once

#include "compiler/ir/graph.h"
#include "compiler/options.h"

namespace hexane {

// Whether an output is a score for each class: [classes], [batch, classes] or [1, classes, 1, ...].
bool is_class_vector(const TensorSpec& output);

// Of such an output.
inline int64_t class_count(const Shape& shape) { return shape[shape.size() > 1 ? 1 : 0]; }

// The reading of the labels that has a name for each class of some output. Fails if there is none. The graph, if there
// is one, shows how many classes an output of indices chooses among.
std::vector<std::string> labels_for_outputs(const Labels& labels, std::span<const TensorSpec> outputs,
                                            const Graph* graph);

}  // namespace hexane
