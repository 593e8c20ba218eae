#pragma once

#include "compiler/engines/engine.h"
#include "compiler/formats/precompiled.h"

namespace hexane::qnn {

// Has Qualcomm's compiler make context binaries of each method.
const EngineCompiler& compiler();

// Makes the partition run a wrapper over these graphs, and records in the target what they need.
index::QnnProgramT& store(std::vector<uint8_t> wrapper, std::span<const ContextGraph> graphs, PackageWriter& package,
                          index::TargetT& target, index::PartitionT& partition);

}  // namespace hexane::qnn
