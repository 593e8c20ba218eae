// The compiler as a library: a model and options in, a package's bytes out.
#pragma once

#include "compiler/import/model_file.h"
#include "compiler/options.h"

namespace hexane {

struct CompiledPackage {
  PackageFiles files;                 // in pieces, since joining them would double a large package's memory
  std::shared_ptr<const void> owner;  // of the bytes that `files` points to
};

// Leaves no file behind but the cache's, and any graphs that it was asked to dump.
CompiledPackage compile(const ModelFile& model, const CompileOptions& options);

}  // namespace hexane
