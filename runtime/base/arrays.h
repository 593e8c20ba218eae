// Rearranging tensors.
#pragma once

#include "runtime/base/tensor.h"

namespace hexane {

template <typename T>
Tensor make_tensor(DataType type, Shape shape, const std::vector<T>& values) {
  return {type, std::move(shape), bytes_of(values)};
}

template <typename To, typename From = float>
Tensor mapped(const Tensor& tensor, DataType type, auto convert) {
  Tensor result(type, tensor.shape());
  std::ranges::transform(tensor.values<From>(), result.values<To>().begin(),
                         [&](From value) { return static_cast<To>(convert(value)); });
  return result;
}

// Where one tensor lies in another: its element (i, j, ...) is at offset + i * strides[0] + j * strides[1] + ...
struct Strided {
  int64_t offset = 0;
  Shape strides;
};

// A dense tensor's strides, in elements. An axis of size 1 gets stride 0, so that it broadcasts.
Shape strides_of(const Shape& shape);

// A dense tensor's strides, in bytes.
Shape byte_strides(const Shape& shape, size_t element_bytes);

template <typename Byte>
struct StridedBytes {
  Byte* data;
  const Shape& strides;
};
void copy_strided(const Shape& shape, size_t element_bytes, StridedBytes<const uint8_t> from, StridedBytes<uint8_t> to);

Tensor gather(const Tensor& whole, const Shape& shape, const Strided& place);

// Copies `part` into its place in `whole`, which must have the same type.
void scatter(const TensorView& part, const Strided& place, std::span<uint8_t> whole);

// The tensor with its axes in reverse order.
Tensor transposed(const Tensor& tensor);

// Axis i of the result is the tensor's axis `order[i]`.
Tensor permuted(const Tensor& tensor, const Shape& order);

// Repeated to a shape that it broadcasts to.
Tensor broadcast(const Tensor& tensor, const Shape& shape);

// Fails if a value would change by more than float rounding.
Tensor converted(const Tensor& tensor, DataType type);

}  // namespace hexane
