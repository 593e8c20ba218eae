// Tells the user of a better engine for the model.
#pragma once

#include "compiler/pipeline/request.h"

namespace hexane {

// Notes, once, that an engine which uses the matrix unit is likely to be several times faster on one of the chips.
void suggest_matrix_unit(const Request& request, PackageWriter& package);

}  // namespace hexane
