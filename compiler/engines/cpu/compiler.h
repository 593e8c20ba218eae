#pragma once

#include "compiler/engines/engine.h"

namespace hexane::cpu {

// Stores each method as float ONNX.
const EngineCompiler& compiler();

// Stores a piece of a method, which may be what an NPU engine has left over.
void compile_partition(const Graph& graph, const Partition& piece, PackageWriter& package,
                       index::PartitionT& partition);

// No piece of a partitioned graph gives an output that is a constant. This adds one that does, if there are such.
void compile_constant_outputs(const Graph& graph, PackageWriter& package, index::PlanT& plan);

}  // namespace hexane::cpu
