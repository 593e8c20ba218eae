#include "compiler/interpreter/tokens.h"

#include <numeric>

#include "compiler/interpreter/parallel.h"

namespace hexane {

std::vector<float> row_lengths(ValueId id, std::span<const Values> samples) {
  const Shape& shape = samples.front().at(id).shape();
  const size_t columns = shape.back();
  const size_t rows = element_count(shape) / columns;
  std::vector<float> lengths(samples.size() * rows);
  parallel_for(samples.size(), [&](size_t sample) {
    for (size_t number = 0; number < rows; ++number) {
      const std::span row = samples[sample].at(id).values<float>().subspan(number * columns, columns);
      lengths[sample * rows + number] = std::sqrt(std::transform_reduce(row.begin(), row.end(), row.begin(), 0.0F));
    }
  });
  return lengths;
}

float median(std::vector<float> values) {
  std::erase_if(values, [](float value) { return std::isnan(value); });
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return values.empty() ? 0 : *middle;
}

}  // namespace hexane
