#pragma once

#include "runtime/engines/engine.h"

namespace hexane::hvx {

// Runs command lists on our own kernels. The host quantises inputs into planes, and turns outputs back.
extern const Engine kEngine;

}  // namespace hexane::hvx
