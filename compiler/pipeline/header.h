// What a package says of its model, whatever the engine.
#pragma once

#include "compiler/pipeline/request.h"

namespace hexane {

// Once the methods are there: the source, the labels and how images are prepared. The graph is the first method's, if
// the model has one.
void describe_model(const CompileOptions& options, const Request& request, uint64_t source_hash, index::IndexT& index,
                    const Graph* graph = nullptr);

void add_option(std::string name, std::string value, index::IndexT& index);

}  // namespace hexane
