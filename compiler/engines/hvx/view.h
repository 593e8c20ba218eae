// Where a tensor's elements lie. Memory holds matrices, and a view says which row and column each element is at. So a
// reshape, transpose, slice or broadcast only makes another view, and data moves when a kernel needs another layout.
#pragma once

#include <optional>
#include <vector>

#include "runtime/base/tensor.h"

namespace hexane::hvx {

// An axis, part of one or several together, and how many rows and columns a step along it moves.
struct Stride {
  int64_t size;
  int64_t row = 0;
  int64_t column = 0;

  bool repeats() const { return row == 0 && column == 0; }
  bool operator==(const Stride&) const = default;
};

// Outermost first. They list a tensor's elements in row-major order, whatever its shape.
using Strides = std::vector<Stride>;

// Drops strides of size 1, and merges neighbours where it can. Equal layouts then have equal strides.
Strides simplified(const Strides& strides);

// Cuts two layouts of the same elements into pairs of strides of equal sizes. None if it cannot, as for 6x10 and 4x15.
using Pairs = std::vector<std::pair<Stride, Stride>>;
std::optional<Pairs> paired(Strides first, Strides second);

// The strides that make up each axis. None if an axis cuts across them.
std::optional<std::vector<Strides>> by_axis(const Strides& strides, const Shape& shape);

// The element count, for a shape of any rank.
int64_t size_of(std::span<const int64_t> shape);

// A way to lay out a tensor. In a zipped matrix, every four rows are a plane: rows are channels, and columns pixels.
struct MatrixLayout {
  Strides strides;
  bool zipped;
  bool tight = false;  // for a constant of one column, which is read by scalar loads and so needs no padding

  int64_t rows() const;
  int64_t columns() const;
  uint32_t lines() const;
  uint32_t vectors() const;  // of a line
  bool operator==(const MatrixLayout&) const = default;
};

// An axis's role: 'c' (channel) runs over rows, 'p' (pixel) over columns, 'g' over groups of rows that start on planes.
MatrixLayout layout_of(const Shape& shape, std::string_view roles, bool zipped);

// With channels on the second axis.
MatrixLayout image_layout(const Shape& shape);

// One row.
MatrixLayout flat_layout(const Shape& shape);

// For a tensor whose layout no kernel decides.
MatrixLayout default_layout(const Shape& shape);

// real = scale * (stored - zero_point). Each byte of the stored integers is in a matrix of its own: a byte plane.
struct QuantParams {
  float scale = 1;
  int zero_point = 0;
  int bytes = 0;  // 0 if the engine has no way to hold the value

  // What follows is for up to two bytes.
  int largest() const { return (1 << 8 * bytes) - 1; }
  int reach() const { return std::max(zero_point, largest() - zero_point); }
  // The same range in 16 bits.
  QuantParams widened() const;
  // The same range, with the zero point in the middle, as Pack needs.
  QuantParams centred() const;
  bool operator==(const QuantParams&) const = default;
};

constexpr QuantParams kBoolQuant{1, 0, 1};
constexpr QuantParams kIntegerQuant{1, 1 << 15, 2};
// How int32 and int64 values are held. Four bytes are two's complement, whatever their scale.
constexpr QuantParams kWordQuant{1, 0, 4};

using StorageId = uint32_t;

struct View {
  StorageId storage;
  Shape shape;
  Strides strides;  // simplified
  QuantParams quant;
  int64_t row = 0;  // of the first element
  int64_t column = 0;
  bool saturated = false;  // integers that may not have fitted its bytes

  View reshaped(Shape new_shape) const;
  bool operator==(const View&) const = default;
};

}  // namespace hexane::hvx
