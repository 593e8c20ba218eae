#pragma once

#include "compiler/pipeline/request.h"

namespace hexane {

// Quantises, compiles and measures the methods for each engine and chip. `start` is a package that describes them,
// and has no target yet. Fails if the user left all to Hexane, and an output is still not usable.
PackageWriter compile_targets(const OnnxModel& model, std::span<const Graph> methods, const Samples& samples,
                              const CompileOptions& options, const Request& request, std::span<const Soc> socs,
                              const Cache* cache, const PackageWriter& start);

}  // namespace hexane
