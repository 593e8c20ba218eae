// The qnn engine's compiler, which has Qualcomm's compiler make context binaries, and what its files share.
#pragma once

#include "compiler/engines/engine.h"
#include "compiler/import/foreign/precompiled.h"

namespace hexane::qnn {

const EngineCompiler& compiler();

// If the model is a context binary that was made elsewhere, bare or in an ONNX or ExecuTorch file, makes a package of
// it and returns true. That needs no Qualcomm library.
bool wrap_precompiled(const ModelFile& file, const CompileOptions& options, PackageWriter& package);

// Fails for a language model that is too large however it is quantised.
void check_decoder(const Graph& model, std::optional<int64_t> shards);

void compile_decoder(const Job& job, const Target& target, PackageWriter& package);

// Runs a quantised language model as lowered for the SoC, on the CPU, and gives the values of these names.
TextTrace trace_layers(const Graph& quantised, const Soc& soc, const std::vector<int32_t>& tokens,
                       const std::set<std::string>& names);

// Whether a target's methods are to share their weights.
bool should_share(const Soc& soc, size_t methods, std::optional<bool> wish, std::vector<std::string>& notes);

// The graph as an ONNX model, with an EPContext node from `graphs` in place of each partition that is on the NPU.
std::vector<uint8_t> wrapper_of(const Graph& graph, const std::vector<Partition>& partitions,
                                std::span<const ContextGraph> graphs);

// Stores a wrapper over these graphs, and records in the target what they need.
index::QnnProgramT store(std::vector<uint8_t> wrapper, std::span<const ContextGraph> graphs, PackageWriter& package,
                         index::TargetT& target);

}  // namespace hexane::qnn
