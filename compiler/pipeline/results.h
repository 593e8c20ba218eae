// What a model's outputs mean to a person, and where they are saved.
#pragma once

#include <string>
#include <vector>

#include "runtime/base/tensor.h"

namespace hexane {

// Whether an output is a score for each class: [classes], [batch, classes] or [1, classes, 1, ...].
bool is_class_vector(const TensorSpec& output);

struct ClassScore {
  size_t index;
  float score;
  std::string label;  // empty unless there is one for each class
};

// The best few classes of the batch's first row.
std::vector<ClassScore> top_classes(const Tensor& scores, const std::vector<std::string>& labels);

}  // namespace hexane
