#pragma once

#include "runtime/engines/engine.h"
#include "runtime/ort/session.h"

namespace hexane::cpu {

// Runs float ONNX on ONNX Runtime's CPU provider.
std::unique_ptr<Engine> make_engine(const Package& package, const Device& device);

std::unique_ptr<Executable> make_executable(const index::PartitionT& partition, Bytes model,
                                            const ort::Options& options);

}  // namespace hexane::cpu
