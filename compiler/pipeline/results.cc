#include "compiler/pipeline/results.h"

#include <cmath>
#include <numeric>

#include "runtime/base/error.h"

namespace hexane {
namespace {

int64_t class_count(const Shape& shape) { return shape[shape.size() > 1 ? 1 : 0]; }

}  // namespace

bool is_class_vector(const TensorSpec& output) {
  return output.type == DataType::kFloat32 && element_count(output.shape) > 1 && class_count(output.shape) > 1 &&
         (output.shape.size() == 2 || class_count(output.shape) == element_count(output.shape));
}

std::vector<ClassScore> top_classes(const Tensor& scores, const std::vector<std::string>& labels) {
  constexpr size_t kShown = 5;
  const std::span row = scores.values<float>().first(class_count(scores.shape()));
  std::vector<size_t> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return std::isnan(row[i]) ? -INFINITY : row[i]; });

  std::vector<ClassScore> best;
  for (const size_t i : std::span(order).first(std::min(kShown, row.size()))) {
    best.push_back({i, row[i], labels.size() == row.size() ? labels[i] : ""});
  }
  return best;
}

}  // namespace hexane
