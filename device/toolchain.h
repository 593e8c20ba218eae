#pragma once

#include "device/checks.h"

namespace hexane::device {

// What this machine has for compiling, and for reaching devices. Each is needed only for some jobs, so none is an
// error.
Findings check_toolchain();

}  // namespace hexane::device
