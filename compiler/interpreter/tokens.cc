#include "compiler/interpreter/tokens.h"

#include <numeric>

namespace hexane {

std::vector<float> row_lengths(const Tensor& tensor) {
  std::vector<float> lengths;
  const size_t columns = tensor.shape().back();
  for (std::span rest = tensor.values<float>(); !rest.empty(); rest = rest.subspan(columns))
    lengths.push_back(std::sqrt(std::transform_reduce(rest.begin(), rest.begin() + columns, rest.begin(), 0.0F)));
  return lengths;
}

float median_row_length(ValueId id, std::span<const Values> samples) {
  std::vector<float> lengths;
  for (const Values& sample : samples) std::ranges::copy(row_lengths(sample.at(id)), std::back_inserter(lengths));
  std::erase_if(lengths, [](float length) { return std::isnan(length); });
  const auto middle = lengths.begin() + std::ssize(lengths) / 2;
  std::ranges::nth_element(lengths, middle);
  return lengths.empty() ? 0 : *middle;
}

}  // namespace hexane
