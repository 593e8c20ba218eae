#pragma once

#include "compiler/engines/engine.h"

namespace hexane::cpu {

// Stores each method as float ONNX.
const EngineCompiler& compiler();

}  // namespace hexane::cpu
