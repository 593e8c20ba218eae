// What a package says of its model, whatever the engine.
#pragma once

#include "compiler/interpreter/samples.h"
#include "compiler/pipeline/request.h"

namespace hexane {

// Records the source, the labels and how images are prepared. The index must have its methods. The graph is the first
// method's, if the model has one.
void describe_model(const Request& request, uint64_t source_hash, index::IndexT& index, const Graph* graph = nullptr);

// Records the methods, all that `describe_model` does, and the engines and chips.
void describe_methods(const Request& request, std::span<const Graph> methods, uint64_t source_hash,
                      index::IndexT& index);

void add_option(std::string name, std::string value, index::IndexT& index);

// Records what each input is like in the samples, so that a run can tell an input that is unlike them. The methods and
// the preprocessing must be there already. Fails for a sample that fits no method.
// Methods that are alike, differing only in their shapes, pool theirs.
void record_input_statistics(const Samples& samples, bool methods_are_alike, index::IndexT& index);

}  // namespace hexane
