#pragma once

#include "compiler/engines/engine.h"

namespace hexane {

// The first is the default.
std::span<const EngineCompiler* const> all_engines();

// Whatever the name's case. Fails, listing the engines, if there is none.
const EngineCompiler& find_engine(const std::string& name);

}  // namespace hexane
