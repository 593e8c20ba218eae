// Compiles a graph with state, which is a language model's. Its layers become shards, and its head a graph of its own.
#pragma once

#include "compiler/engines/engine.h"

namespace hexane::qnn {

// Fails for what no quantising could make fit.
void check_decoder(const Graph& model, std::optional<int64_t> shards);

void compile_decoder(const Job& job, const Target& target, PackageWriter& package);

}  // namespace hexane::qnn
