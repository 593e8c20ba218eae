// What a package says of its model, whatever the engine.
#pragma once

#include "compiler/pipeline/request.h"

namespace hexane {

// Once the methods are there: the source, the labels and how images are prepared. The graph is the first method's, if
// the model has one.
void describe_model(const Request& request, uint64_t source_hash, index::IndexT& index, const Graph* graph = nullptr);

// All that, and before it the methods themselves, and after it the engines and chips.
void describe_methods(const Request& request, std::span<const Graph> methods, uint64_t source_hash,
                      index::IndexT& index);

void add_option(std::string name, std::string value, index::IndexT& index);

}  // namespace hexane
