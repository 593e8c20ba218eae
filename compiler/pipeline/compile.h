#pragma once

#include "compiler/pipeline/options.h"

namespace hexane {

// Compiles a model into a package, and returns where that was written.
Path compile(const CompileOptions& options);

}  // namespace hexane
