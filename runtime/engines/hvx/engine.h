// The run half of the hvx engine: runs programs on Hexane's own kernels, quantising inputs and dequantising outputs.
#pragma once

#include "runtime/engines/engine.h"

namespace hexane::hvx {

extern const Engine kEngine;

}  // namespace hexane::hvx
