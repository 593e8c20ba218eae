// What a package says of its model, whatever the engine.
#pragma once

#include "compiler/pipeline/options.h"

namespace hexane {

void add_method(std::string name, std::span<const TensorSpec> inputs, std::span<const TensorSpec> outputs,
                index::IndexT& index);

// Once the methods are there: the source, the labels and how images are prepared. The graph is the first method's, if
// the model has one.
void describe_model(const CompileOptions& options, const Request& request, uint64_t source_hash, index::IndexT& index,
                    const Graph* graph = nullptr);

void add_option(std::string name, std::string value, index::IndexT& index);

index::TargetT& add_target(const std::string& engine, const Soc& soc, index::IndexT& index);

}  // namespace hexane
