// Turns the timings of a program's commands into the costs of its nodes.
#pragma once

#include "runtime/engines/hvx/processor.h"

namespace hexane::hvx {

// Adds an entry for each node. A step of a language model gives its own `macs`.
void record(const index::PartitionT& partition, const Program& program, const Measurement& measurement,
            Profile& profile, const std::function<uint64_t(const index::NodeT&)>& macs = &index::NodeT::macs);

}  // namespace hexane::hvx
