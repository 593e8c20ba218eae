#include "compiler/quant/weights/gemm.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "compiler/interpreter/parallel.h"

namespace hexane {
namespace {

// As in GotoBLAS: a tile of sums fills the registers, and the packed factors of a square of tiles fit the L2 cache.
constexpr int64_t kLanes = 8;
constexpr int64_t kTileRows = 2 * kLanes;
constexpr int64_t kTileColumns = 6;
constexpr int64_t kSquare = 192;
constexpr int64_t kDepth = 256;

using Lanes [[gnu::vector_size(kLanes * sizeof(float))]] = float;

// Stores each strip of rows by column. The last is filled up with zeros.
template <int64_t kStrip>
[[gnu::always_inline]] inline void pack(Factor matrix, float* packed) {
  const int64_t whole = matrix.row_step == 1 ? matrix.rows / kStrip * kStrip : 0;
  for (int64_t k = 0; k < matrix.columns; ++k) {
    for (int64_t row = 0; row < whole; row += kStrip) {
      std::memcpy(packed + row * matrix.columns + k * kStrip, matrix.data + row + k * matrix.column_step,
                  kStrip * sizeof(float));
    }
  }
  for (int64_t row = whole; row < matrix.rows; row += kStrip) {
    const Factor strip = matrix.part(row, kStrip, 0, matrix.columns);
    float* to = packed + row * matrix.columns;
    if (strip.rows < kStrip) std::fill_n(to, kStrip * strip.columns, 0);
    for (int64_t i = 0; i < strip.rows; ++i) {
      for (int64_t k = 0; k < strip.columns; ++k)
        to[k * kStrip + i] = strip.data[i * strip.row_step + k * strip.column_step];
    }
  }
}

[[gnu::always_inline]] inline void add_tile(MatrixView<float> tile, const float* left, const float* right,
                                            int64_t depth, float weight) {
  Lanes sums[kTileColumns][2] = {};
  for (int64_t k = 0; k < depth; ++k, left += kTileRows, right += kTileColumns) {
    Lanes upper;
    Lanes lower;
    std::memcpy(&upper, left, sizeof upper);
    std::memcpy(&lower, left + kLanes, sizeof lower);
#pragma GCC unroll 6
    for (int64_t j = 0; j < kTileColumns; ++j) {
      sums[j][0] += upper * right[j];
      sums[j][1] += lower * right[j];
    }
  }
  float columns[kTileColumns][kTileRows];
  std::memcpy(columns, sums, sizeof sums);
  for (int64_t j = 0; j < tile.columns; ++j) {
    float* column = tile.data + j * tile.column_step;
    if (tile.rows == kTileRows) {
      for (int64_t i = 0; i < kTileRows; ++i) column[i] += weight * columns[j][i];
    } else {
      for (int64_t i = 0; i < tile.rows; ++i) column[i] += weight * columns[j][i];
    }
  }
}

[[gnu::always_inline]] inline void add_square(MatrixView<float> square, Factor left, Factor right, float weight) {
  struct alignas(64) Packed {
    float left[kSquare * kDepth];
    float right[kSquare * kDepth];
  };
  const auto packed = std::make_unique_for_overwrite<Packed>();
  for (int64_t start = 0; start < left.columns; start += kDepth) {
    const int64_t depth = std::min(kDepth, left.columns - start);
    pack<kTileRows>(left.part(0, left.rows, start, depth), packed->left);
    pack<kTileColumns>(right.part(start, depth, 0, right.columns).transposed(), packed->right);
    for (int64_t column = 0; column < square.columns; column += kTileColumns) {
      for (int64_t row = 0; row < square.rows; row += kTileRows) {
        add_tile(square.part(row, kTileRows, column, kTileColumns), packed->left + row * depth,
                 packed->right + column * depth, depth, weight);
      }
    }
  }
}

#ifdef __x86_64__
[[gnu::target("avx2,fma")]] void add_square_avx2(MatrixView<float> square, Factor left, Factor right, float weight) {
  add_square(square, left, right, weight);
}
#endif

// The result is stored by column.
void add_squares(MatrixView<float> result, Factor left, Factor right, float weight, bool only_lower) {
  const int64_t down = (result.rows + kSquare - 1) / kSquare;
  parallel_for(down * ((result.columns + kSquare - 1) / kSquare), [&](size_t number) {
    const int64_t row = static_cast<int64_t>(number) % down * kSquare;
    const int64_t column = static_cast<int64_t>(number) / down * kSquare;
    if (only_lower && row < column) return;
    const MatrixView square = result.part(row, kSquare, column, kSquare);
    const Factor rows = left.part(row, kSquare, 0, left.columns);
    const Factor columns = right.part(0, right.rows, column, kSquare);
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
      return add_square_avx2(square, rows, columns, weight);
#endif
    add_square(square, rows, columns, weight);
  });
}

}  // namespace

void add_product(MatrixView<float> result, Factor left, Factor right, float weight) {
  if (result.row_step == 1) return add_squares(result, left, right, weight, false);
  add_squares(result.transposed(), right.transposed(), left.transposed(), weight, false);
}

void add_lower_square(MatrixView<float> result, Factor rows) { add_squares(result, rows.transposed(), rows, 1, true); }

}  // namespace hexane
