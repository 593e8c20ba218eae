// The float matrix product, which most of GPTQ's time goes to. Eigen's is limited to the vectors that every machine
// has, and is a quarter as fast.
#pragma once

#include <algorithm>
#include <cstdint>

namespace hexane {

// A matrix in memory that is another's. One of the steps is 1.
template <typename T>
struct MatrixView {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_step = columns;
  int64_t column_step = 1;

  // It ends at the matrix's edges at the latest.
  MatrixView part(int64_t row, int64_t most_rows, int64_t column, int64_t most_columns) const {
    return {data + row * row_step + column * column_step, std::min(most_rows, rows - row),
            std::min(most_columns, columns - column), row_step, column_step};
  }
  MatrixView transposed() const { return {data, columns, rows, column_step, row_step}; }
  operator MatrixView<const T>() const { return {data, rows, columns, row_step, column_step}; }
};

using Factor = MatrixView<const float>;

// result += weight * left * right, on all cores. No sum depends on their number.
void add_product(MatrixView<float> result, Factor left, Factor right, float weight = 1);

// result += rows' * rows, in half the time: above the diagonal, the result is left undefined. It is stored by column.
void add_lower_square(MatrixView<float> result, Factor rows);

}  // namespace hexane
