#pragma once

#include "compiler/pipeline/request.h"

namespace hexane {

// The steps from a checkpoint to a package.
void build_language_model(const CompileOptions& options, const Request& request, const std::vector<Soc>& socs,
                          PackageWriter& package);

}  // namespace hexane
