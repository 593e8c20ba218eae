#pragma once

#include "compiler/pipeline/options.h"

namespace hexane {

// If the model is a context binary that was made elsewhere, bare or in an ONNX or ExecuTorch file, makes a package of
// it and returns true. That needs no Qualcomm library.
bool wrap_precompiled(const CompileOptions& options, const Request& request, PackageWriter& package);

}  // namespace hexane
