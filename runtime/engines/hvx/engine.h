#pragma once

#include "runtime/engines/engine.h"

namespace hexane::hvx {

// Runs command lists on our own kernels. The host quantises inputs into planes, and turns outputs back.
std::unique_ptr<Engine> make_engine(const Package& package, const Device& device);

}  // namespace hexane::hvx
