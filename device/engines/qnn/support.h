#pragma once

#include "device/engines/support.h"

namespace hexane::device {

extern const EngineSupport kQnnSupport;

}  // namespace hexane::device
