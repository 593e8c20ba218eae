#pragma once

#include <string>
#include <vector>

#include "runtime/base/tensor.h"

namespace hexane {

struct ClassScore {
  size_t index;
  float score;
  std::string label;  // empty unless there is one for each class
};

// The five best classes in the first row of a batch of scores.
std::vector<ClassScore> top_classes(const Tensor& scores, const std::vector<std::string>& labels);

}  // namespace hexane
