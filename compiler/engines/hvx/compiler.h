// The compile half of the hvx engine, which turns each method into commands for Hexane's own kernels.
#pragma once

#include "compiler/engines/engine.h"

namespace hexane::hvx {

const EngineCompiler& compiler();

}  // namespace hexane::hvx
