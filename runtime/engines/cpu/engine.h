#pragma once

#include "runtime/engines/engine.h"

namespace hexane::cpu {

// Runs float ONNX on ONNX Runtime's CPU provider.
extern const Engine kEngine;

}  // namespace hexane::cpu
