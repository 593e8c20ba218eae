#pragma once

#include "device/engines/support.h"

namespace hexane::device {

std::span<const EngineSupport* const> engine_supports();

// An engine that has none of its own needs nothing.
const EngineSupport& support_for(const Engine& engine);

}  // namespace hexane::device
