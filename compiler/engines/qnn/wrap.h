#pragma once

#include "compiler/engines/engine.h"

namespace hexane::qnn {

// If the model is a context binary that was made elsewhere, bare or in an ONNX or ExecuTorch file, makes a package of
// it and returns true. That needs no Qualcomm library.
bool wrap_precompiled(const ModelFile& file, const CompileOptions& options, PackageWriter& package);

}  // namespace hexane::qnn
