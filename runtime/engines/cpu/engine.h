#pragma once

#include "runtime/engines/engine.h"

namespace hexane::cpu {

// Runs float ONNX on ONNX Runtime's CPU provider.
std::unique_ptr<Engine> make_engine(const Package& package, const Device& device);

}  // namespace hexane::cpu
