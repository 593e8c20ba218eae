// Lowers a graph with state, which is a language model's. The whole of a step becomes one program.
#pragma once

#include "compiler/engines/engine.h"

namespace hexane::hvx {

// Fails if any node has no command, or if the DSP has too few addresses for the weights and the KV cache.
void check_decoder(const Graph& quantised);

// All methods and targets share one copy of the weights, and one layout of the KV cache.
void compile_decoder(const Job& job, PackageWriter& package);

}  // namespace hexane::hvx
