#pragma once

#include "device/engines/support.h"
#include "runtime/engines/hvx/processor.h"

namespace hexane::wire {
class Scene;
}

namespace hexane::device {

extern const EngineSupport kHvxSupport;

// Runs one command of the self-test, and returns the output buffer.
std::vector<uint8_t> run_in(hvx::Processor& processor, const wire::Command& command, const wire::Scene& scene);

}  // namespace hexane::device
