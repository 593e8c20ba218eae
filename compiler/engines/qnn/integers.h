// QNN holds every integer in 32 bits, and takes some through floats on the way.
#pragma once

#include "compiler/engines/qnn/limits.h"

namespace hexane::qnn {

// The nodes that could get an integer wrong, whatever the model's inputs are.
Reasons inexact_integer_nodes(const Graph& graph);

}  // namespace hexane::qnn
