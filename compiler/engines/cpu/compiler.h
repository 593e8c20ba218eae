#pragma once

#include "compiler/engines/engine.h"

namespace hexane::cpu {

// Stores each method as float ONNX.
const EngineCompiler& compiler();

// Stores a piece of a method, which may be what an NPU engine has left over.
void compile_piece(const Graph& graph, const Piece& piece, PackageWriter& package, index::PartitionT& partition);

}  // namespace hexane::cpu
