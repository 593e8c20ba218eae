#include "runtime/base/arrays.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/base/element_types.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// Element (i, j, ...) of the result is element i * strides[0] + j * strides[1] + ... of the source.
Tensor gather(const Tensor& source, const Shape& shape, const Shape& strides) {
  Tensor result(source.type(), shape);
  const size_t size = info(source.type()).size;
  const std::span<uint8_t> bytes = result.values<uint8_t>();
  Shape index(shape.size());
  int64_t from = 0;
  for (size_t to = 0; to < bytes.size(); to += size) {
    std::memcpy(&bytes[to], &source.bytes()[from * size], size);
    for (size_t axis = shape.size(); axis-- > 0;) {
      from += strides[axis];
      if (++index[axis] < shape[axis]) break;
      from -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
  return result;
}

// Zero along an axis of one element, so that it can be repeated.
Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = shape[axis] == 1 ? 0 : stride;
  return strides;
}

template <typename To>
bool holds(DataType type, long double value) {
  if constexpr (std::is_integral_v<To>) {
    const long double largest = type == DataType::kBool ? 1 : std::numeric_limits<To>::max();
    return value >= std::numeric_limits<To>::min() && value <= largest && value == static_cast<To>(value);
  } else {
    return !std::isfinite(value) || std::isfinite(static_cast<double>(static_cast<To>(value)));
  }
}

}  // namespace

Tensor transposed(const Tensor& tensor) {
  const Shape strides = strides_of(tensor.shape());
  return gather(tensor, {tensor.shape().rbegin(), tensor.shape().rend()}, {strides.rbegin(), strides.rend()});
}

Tensor permuted(const Tensor& tensor, const Shape& order) {
  const Shape strides = strides_of(tensor.shape());
  Shape shape;
  Shape steps;
  for (const int64_t axis : order) {
    shape.push_back(tensor.shape()[axis]);
    steps.push_back(strides[axis]);
  }
  return gather(tensor, shape, steps);
}

Tensor broadcast(const Tensor& tensor, const Shape& shape) {
  Shape strides = strides_of(tensor.shape());
  strides.insert(strides.begin(), shape.size() - strides.size(), 0);
  return gather(tensor, shape, strides);
}

Tensor converted(const Tensor& tensor, DataType type) {
  if (tensor.type() == type) return tensor;
  std::vector<long double> values;
  with_type(tensor.type(),
            [&]<typename From>(From) { values.assign(tensor.values<From>().begin(), tensor.values<From>().end()); });
  Tensor result(type, tensor.shape());
  with_type(type, [&]<typename To>(To) {
    std::ranges::transform(values, result.values<To>().begin(), [&](long double value) {
      if (!holds<To>(type, value)) fail("the value {} is not a {}", static_cast<double>(value), info(type).name);
      return static_cast<To>(value);
    });
  });
  return result;
}

}  // namespace hexane
