#pragma once

#include <onnx-ml.pb.h>

#include "compiler/ir/graph.h"

namespace hexane {

// Replaces each call of one of the model's own functions with its body. `names` has those of all the model's values.
void inline_functions(onnx::ModelProto& model, Names& names);

}  // namespace hexane
