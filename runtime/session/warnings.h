// Signs that one run's results cannot be trusted: inputs unlike the calibration samples, and values that were clipped.
#pragma once

#include <map>
#include <vector>

#include "runtime/package/package.h"

namespace hexane {

struct Warning {
  // Numbered as in the C API.
  enum class Kind { kNotFinite, kTooLarge, kTooSmall, kClipped };
  Kind kind;
  std::string tensor;
  std::string message;  // a sentence that names the tensor
};

// "not_finite", "too_large", "too_small" or "clipped"
const char* name_of(Warning::Kind kind);

// A run's inputs, and the outputs of each of its partitions, by name.
using NamedTensors = std::map<std::string, TensorView>;

// At most one for each tensor.
std::vector<Warning> warnings_of(const index::MethodT& method, const index::TargetT& target, const index::PlanT& plan,
                                 const NamedTensors& tensors);

}  // namespace hexane
