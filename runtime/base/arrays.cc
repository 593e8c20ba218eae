#include "runtime/base/arrays.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/base/element_types.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// Calls `visit` for each run of bytes that is contiguous both in a dense tensor and at its place in another, with the
// run's offset in the dense tensor, its offset in the other, and its length.
void for_each_run(const Tensor& dense, const Strided& place, auto visit) {
  const size_t size = info(dense.type()).size;
  Shape shape = dense.shape();
  int64_t run = 1;
  for (; !shape.empty() && (shape.back() == 1 || place.strides[shape.size() - 1] == run); shape.pop_back())
    run *= shape.back();
  Shape index(shape.size());
  int64_t there = place.offset;
  for (size_t here = 0; here < dense.bytes().size(); here += run * size) {
    visit(here, there * size, run * size);
    for (size_t axis = shape.size(); axis-- > 0;) {
      there += place.strides[axis];
      if (++index[axis] < shape[axis]) break;
      there -= place.strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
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

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = shape[axis] == 1 ? 0 : stride;
  return strides;
}

Tensor gather(const Tensor& whole, const Shape& shape, const Strided& place) {
  Tensor part(whole.type(), shape);
  uint8_t* to = part.values<uint8_t>().data();
  for_each_run(part, place,
               [&](size_t here, size_t there, size_t size) { std::memcpy(to + here, &whole.bytes()[there], size); });
  return part;
}

void scatter(const Tensor& part, const Strided& place, Tensor& whole) {
  uint8_t* to = whole.values<uint8_t>().data();
  for_each_run(part, place,
               [&](size_t here, size_t there, size_t size) { std::memcpy(to + there, &part.bytes()[here], size); });
}

Tensor transposed(const Tensor& tensor) {
  const Shape strides = strides_of(tensor.shape());
  return gather(tensor, {tensor.shape().rbegin(), tensor.shape().rend()}, {0, {strides.rbegin(), strides.rend()}});
}

Tensor permuted(const Tensor& tensor, const Shape& order) {
  const Shape strides = strides_of(tensor.shape());
  Shape shape;
  Shape steps;
  for (const int64_t axis : order) {
    shape.push_back(tensor.shape()[axis]);
    steps.push_back(strides[axis]);
  }
  return gather(tensor, shape, {0, steps});
}

Tensor broadcast(const Tensor& tensor, const Shape& shape) {
  Shape strides = strides_of(tensor.shape());
  strides.insert(strides.begin(), shape.size() - strides.size(), 0);
  return gather(tensor, shape, {0, strides});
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
