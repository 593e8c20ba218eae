#include "compiler/engines/hvx/view.h"

#include <algorithm>
#include <numeric>

#include "compiler/ir/unsupported.h"
#include "dsp/wire/memory.h"

namespace hexane::hvx {
namespace {

using wire::ceil_div;
using wire::kPlaneChannels;

int64_t extent(const Strides& strides, int64_t Stride::* side) {
  int64_t last = 0;
  for (const Stride& stride : strides) last += (stride.size - 1) * stride.*side;
  return last + 1;
}

// Takes the innermost `size` steps off the last stride.
Stride take_inner(Strides& strides, int64_t size) {
  const Stride whole = strides.back();
  strides.back() = {whole.size / size, whole.row * size, whole.column * size};
  if (whole.size == size) strides.pop_back();
  return {size, whole.row, whole.column};
}

}  // namespace

Strides simplified(const Strides& strides) {
  Strides result;
  for (const Stride& stride : strides) {
    if (stride.size == 1) continue;
    if (!result.empty() && result.back().row == stride.row * stride.size &&
        result.back().column == stride.column * stride.size) {
      result.back() = {result.back().size * stride.size, stride.row, stride.column};
    } else {
      result.push_back(stride);
    }
  }
  return result;
}

std::optional<Pairs> paired(Strides first, Strides second) {
  Pairs pairs;
  while (!first.empty() && !second.empty()) {
    const int64_t size = std::min(first.back().size, second.back().size);
    if (first.back().size % size != 0 || second.back().size % size != 0) return std::nullopt;
    pairs.emplace(pairs.begin(), take_inner(first, size), take_inner(second, size));
  }
  return pairs;
}

std::optional<std::vector<Strides>> by_axis(const Strides& strides, const Shape& shape) {
  Strides rest = strides;
  std::vector<Strides> axes(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    for (int64_t left = shape[axis]; left > 1;) {
      const int64_t size = std::min(left, rest.back().size);
      if (left % size != 0 || rest.back().size % size != 0) return std::nullopt;
      axes[axis].insert(axes[axis].begin(), take_inner(rest, size));
      left /= size;
    }
  }
  return axes;
}

int64_t size_of(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t MatrixLayout::rows() const { return extent(strides, &Stride::row); }
int64_t MatrixLayout::columns() const { return extent(strides, &Stride::column); }
uint32_t MatrixLayout::lines() const { return zipped ? ceil_div(rows(), kPlaneChannels) : rows(); }
uint32_t MatrixLayout::vectors() const { return ceil_div(columns(), zipped ? wire::kLanes : wire::kVectorBytes); }

MatrixLayout layout_of(const Shape& shape, std::string_view roles, bool zipped) {
  Strides strides(shape.size());
  const auto lay_out = [&](char role, int64_t Stride::* side, int64_t step) {
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (roles[axis] != role) continue;
      strides[axis].size = shape[axis];
      strides[axis].*side = step;
      step *= shape[axis];
    }
    return step;
  };
  lay_out('p', &Stride::column, 1);
  lay_out('g', &Stride::row, ceil_div(lay_out('c', &Stride::row, 1), kPlaneChannels) * kPlaneChannels);
  return {simplified(strides), zipped};
}

MatrixLayout image_layout(const Shape& shape) {
  return layout_of(shape, "pc" + std::string(shape.size() - 2, 'p'), true);
}

MatrixLayout flat_layout(const Shape& shape) { return layout_of({size_of(shape)}, "p", false); }

MatrixLayout default_layout(const Shape& shape) {
  const bool fills_planes = shape.size() > 2 && shape[1] > 2 && size_of(shape) / shape[1] >= wire::kLanes / 2;
  return fills_planes ? image_layout(shape) : flat_layout(shape);
}

QuantParams QuantParams::widened() const {
  constexpr int kRatio = UINT16_MAX / UINT8_MAX;
  return bytes == 1 ? QuantParams{scale / kRatio, zero_point * kRatio, 2} : *this;
}

QuantParams QuantParams::centred() const {
  if (bytes == 0) return *this;
  const int middle = centred_zero_point(largest());
  const auto ratio = [](int a, int b) { return static_cast<float>(a) / static_cast<float>(b); };
  const float growth = std::max(ratio(zero_point, middle), ratio(largest() - zero_point, largest() - middle));
  return {scale * growth, middle, bytes};
}

View View::reshaped(Shape new_shape) const {
  if (size_of(new_shape) != size_of(shape))
    refuse("its result would be {}, not {}", to_string(shape), to_string(new_shape));
  View result = *this;
  result.shape = std::move(new_shape);
  return result;
}

}  // namespace hexane::hvx
