#include "app/top_classes.h"

#include <cmath>
#include <numeric>

#include "compiler/pipeline/classes.h"

namespace hexane {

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
