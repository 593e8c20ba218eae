#pragma once

#include "runtime/engines/hvx/processor.h"

namespace hexane::wire {
class Scene;
}

namespace hexane::device {

// Returns the output buffer.
std::vector<uint8_t> run_in(hvx::Processor& processor, const wire::Command& command, const wire::Scene& scene);

struct SelfTest {
  size_t kernels = 0;
  size_t cases = 0;                  // of each
  std::vector<uint32_t> wrong = {};  // opcodes
};

// Every kernel on the device against its twin on this CPU, on random commands and memory.
SelfTest self_test(const Device& device);

}  // namespace hexane::device
