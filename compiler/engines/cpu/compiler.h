// The compile half of the cpu engine, which stores each method as float ONNX.
#pragma once

#include "compiler/engines/engine.h"

namespace hexane::cpu {

const EngineCompiler& compiler();

}  // namespace hexane::cpu
