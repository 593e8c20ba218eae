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

LazyWeights::Part take_rows(LazyWeights::Part part, std::vector<int64_t> rows) {
  if (std::ssize(rows) == part.rows && std::ranges::is_sorted(rows)) return part;
  part.rows = std::ssize(rows);
  part.read = [read = part.read, rows](int64_t first, int64_t count) {
    std::vector<float> values;
    for (int64_t start = first, end = first; start < first + count; start = end) {
      while (end < first + count && rows[end] - rows[start] == end - start) ++end;
      values = concatenated(std::move(values), read(rows[start], end - start));
    }
    return values;
  };
  if (!part.blocks) return part;
  part.blocks = [blocks = part.blocks, rows] {
    QuantisedMatrix matrix = blocks();
    const auto take = [&]<typename T>(std::vector<T>& all) {
      const size_t width = all.size() / matrix.rows;
      std::vector<T> taken;
      for (const int64_t row : rows) taken = concatenated(std::move(taken), std::span(all).subspan(row * width, width));
      all = std::move(taken);
    };
    take(matrix.integers);
    take(matrix.scales);
    take(matrix.offsets);
    matrix.rows = std::ssize(rows);
    return matrix;
  };
  return part;
}

LazyWeights::Part scale_rows(LazyWeights::Part part, std::vector<float> factors) {
  if (std::ranges::count(factors, 1.0F) == part.rows) return part;
  const auto scale = [factors](std::span<float> values, int64_t first, int64_t count) {
    for (int64_t row = 0, width = std::ssize(values) / count; row < count; ++row) {
      for (const float factor = factors[first + row]; float& value : values.subspan(row * width, width))
        value *= factor;
    }
  };
  part.read = [read = part.read, scale](int64_t first, int64_t count) {
    std::vector<float> values = read(first, count);
    scale(values, first, count);
    return values;
  };
  if (!part.blocks) return part;
  part.blocks = [blocks = part.blocks, scale] {
    QuantisedMatrix matrix = blocks();
    scale(matrix.scales, 0, matrix.rows);
    scale(matrix.offsets, 0, matrix.rows);
    return matrix;
  };
  return part;
}

LazyWeights::Part map_weights(const LazyWeights::Part& part, std::function<float(float)> function) {
  return {part.name, part.rows, [read = part.read, function = std::move(function)](int64_t first, int64_t count) {
            return map_to_vector(read(first, count), std::cref(function));
          }};
}

}  // namespace hexane
