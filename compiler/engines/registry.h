// The one list of the engines' compilers.
#pragma once

#include "compiler/engines/engine.h"

namespace hexane {

// The first is the default, and the last is the others' fallback.
std::span<const EngineCompiler* const> all_engines();

// Ignores case. Fails, listing the engines, if none has the name.
const EngineCompiler& find_engine(const std::string& name);

}  // namespace hexane
