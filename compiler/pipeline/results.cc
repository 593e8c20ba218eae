#include "compiler/pipeline/results.h"

#include <cmath>
#include <numeric>

#include "compiler/graph/graph.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

int64_t class_count(const Shape& shape) { return shape[shape.size() > 1 ? 1 : 0]; }

std::string file_stem(std::string name) {
  constexpr size_t kMaxLength = 200;
  constexpr std::string_view kUnsafe = "/\\:*?\"<>|";
  std::ranges::replace_if(name, [&](unsigned char c) { return c < ' ' || kUnsafe.find(c) != kUnsafe.npos; }, '_');
  if (name.empty() || name.starts_with('.')) name.insert(0, "_");
  return name.substr(0, kMaxLength);
}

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

std::vector<std::string> result_stems(const Path& folder, std::span<const std::string> names) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail("cannot create {}: {}", folder.string(), error.message());
  Names stems;
  for (const std::string& name : names) stems.reserve(name);  // a name that is safe keeps its own file
  std::vector<std::string> paths;
  for (const std::string& name : names) {
    const std::string stem = file_stem(name);
    paths.push_back(folder / (stem == name ? stem : stems.unique(stem)));
  }
  return paths;
}

}  // namespace hexane
