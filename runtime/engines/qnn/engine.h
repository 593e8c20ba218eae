#pragma once

#include "runtime/engines/engine.h"

namespace hexane::qnn {

// Loads stored context binaries on the NPU or Qualcomm's emulator. On `host`, runs their QDQ graphs on the CPU.
extern const Engine kEngine;

}  // namespace hexane::qnn
