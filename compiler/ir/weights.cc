#include "compiler/ir/weights.h"

#include <algorithm>

#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {

void QuantisedMatrix::append_rows(QuantisedMatrix more) {
  if (rows == 0) {
    *this = std::move(more);
    return;
  }
  rows += more.rows;
  bits = std::max(bits, more.bits);
  integers.insert(integers.end(), more.integers.begin(), more.integers.end());
  scales.insert(scales.end(), more.scales.begin(), more.scales.end());
  if (offsets.empty() && more.offsets.empty()) return;
  offsets.resize(scales.size());
  std::ranges::copy_backward(more.offsets, offsets.end());
}

std::vector<float> QuantisedMatrix::dequantised(int64_t first_row, int64_t count, int64_t width) const {
  std::vector<float> weights(count * width);
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t start = 0; start < width; start += group) {
      const int64_t from = (first_row + row) * columns + start;
      const float scale = scales[from / group];
      const float offset = offsets.empty() ? 0 : offsets[from / group];
      std::transform(&integers[from], &integers[from] + std::min(group, width - start), &weights[row * width + start],
                     [=](int8_t integer) { return static_cast<float>(integer) * scale + offset; });
    }
  }
  return weights;
}

std::vector<float> LazyWeights::read(int64_t first, int64_t count) const {
  std::vector<float> values;
  for (const Part& part : parts) {
    const int64_t start = std::max<int64_t>(first, 0);
    if (const int64_t end = std::min(first + count, part.rows); start < end) {
      std::vector<float> rows = part.read(start, end - start);
      if (end - start == count) return rows;
      values.insert(values.end(), rows.begin(), rows.end());
    }
    first -= part.rows;
  }
  return values;
}

Tensor LazyWeights::load(const Shape& shape) const {
  constexpr int64_t kRows = 1 << 15;  // at a time, so that an embedding is never in memory twice
  Tensor tensor(DataType::kFloat32, shape);
  for (float* next = tensor.values<float>().data(); const Part& part : parts) {
    for (int64_t first = 0; first < part.rows; first += kRows)
      next = std::ranges::copy(part.read(first, std::min(kRows, part.rows - first)), next).out;
  }
  return tensor;
}

Tensor LazyWeights::take(std::span<const int32_t> indices) const {
  std::vector<float> rows;
  for (const int32_t index : indices) {
    const std::vector<float> row = read(index, 1);
    if (row.empty()) fail("the index {} is outside '{}'", index, parts.front().name);
    rows.insert(rows.end(), row.begin(), row.end());
  }
  return make_tensor(DataType::kFloat32, {1, std::ssize(indices), std::ssize(rows) / std::ssize(indices)}, rows);
}

LazyWeights::Part filled_vector(std::string name, int64_t size, float value) {
  return {std::move(name), size, [value](int64_t, int64_t count) { return std::vector<float>(count, value); }};
}

}  // namespace hexane
