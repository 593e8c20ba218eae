#pragma once

#include "compiler/engines/engine.h"

namespace hexane::hvx {

// Turns each method into commands for our own kernels.
const EngineCompiler& compiler();

}  // namespace hexane::hvx
