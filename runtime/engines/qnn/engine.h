#pragma once

#include "runtime/engines/engine.h"

namespace hexane::qnn {

// Fails if something other than the chip keeps the target from running: the libraries, or what the device can emulate.
void check_available(const Package& package, const index::TargetT& target, const Device& device);

// Loads stored context binaries on the NPU or Qualcomm's emulator. On `host`, runs their QDQ graphs on the CPU.
std::unique_ptr<Engine> make_engine(const Package& package, const index::TargetT& target, const Device& device);

}  // namespace hexane::qnn
