// Turns the timings and the DDR traffic of a program's commands into the costs of its nodes.
#pragma once

#include "runtime/engines/hvx/processor.h"

namespace hexane::hvx {

// Adds an entry for each node.
void record(const index::PartitionT& partition, const Program& program, wire::Step step, const Measurement& measurement,
            Profile& profile);

}  // namespace hexane::hvx
