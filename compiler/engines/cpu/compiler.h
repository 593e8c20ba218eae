// The compile half of the cpu engine, which stores each method as float ONNX.
#pragma once

#include "compiler/engines/engine.h"

namespace hexane::cpu {

const EngineCompiler& compiler();

// Stores one partition of a method, such as one that an NPU engine has refused.
void compile_partition(const Graph& graph, const Partition& partition, PackageWriter& package,
                       index::PartitionT& entry);

// Adds a partition that gives the graph's constant outputs, if it has any, since no other partition makes them.
void compile_constant_outputs(const Graph& graph, PackageWriter& package, index::PlanT& plan);

}  // namespace hexane::cpu
