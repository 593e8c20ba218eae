#pragma once

#include "compiler/engines/engine.h"
#include "compiler/import/foreign/precompiled.h"

namespace hexane::qnn {

// Has Qualcomm's compiler make context binaries of each method.
const EngineCompiler& compiler();

// Whether a target's methods are to share their weights.
bool should_share(const Soc& soc, size_t methods, std::optional<bool> wish, std::vector<std::string>& notes);

// The EPContext node that stands for a piece of the graph.
Node call_of(const ContextGraph& context, bool main, const Graph& graph, const Partition& piece);

// Stores a wrapper over these graphs, and records in the target what they need.
index::QnnProgramT store(std::vector<uint8_t> wrapper, std::span<const ContextGraph> graphs, PackageWriter& package,
                         index::TargetT& target);

}  // namespace hexane::qnn
