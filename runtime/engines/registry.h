#pragma once

#include "runtime/engines/engine.h"

namespace hexane {

// A target's engine runs its partitions, but for those that fall back to another. A package from a later release may
// name an engine that is not registered; it gets one that fits no chip.
const Engine& engine_of(const index::TargetT& target);
const Engine& engine_of(const index::PartitionT& partition);

}  // namespace hexane
