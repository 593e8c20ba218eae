#include "runtime/base/arrays.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "runtime/base/element_types.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

Shape scaled(Shape strides, size_t factor) {
  for (int64_t& stride : strides) stride *= static_cast<int64_t>(factor);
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

Shape strides_of(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = shape[axis] == 1 ? 0 : stride;
  return strides;
}

Shape byte_strides(const Shape& shape, size_t element_bytes) { return scaled(strides_of(shape), element_bytes); }

void copy_strided(const Shape& shape, size_t element_bytes, StridedBytes<const uint8_t> from,
                  StridedBytes<uint8_t> to) {
  if (element_count(shape) == 0) return;
  size_t outer_axes = shape.size();
  auto run = static_cast<int64_t>(element_bytes);
  const auto goes_on = [&](size_t axis) {
    return shape[axis] == 1 || (from.strides[axis] == run && to.strides[axis] == run);
  };
  while (outer_axes > 0 && goes_on(outer_axes - 1)) run *= shape[--outer_axes];
  Shape index(outer_axes);
  int64_t source = 0;
  int64_t target = 0;
  for (int64_t runs = element_count(std::span(shape).first(outer_axes)); runs > 0; --runs) {
    std::memcpy(to.data + target, from.data + source, run);
    for (size_t axis = outer_axes; axis-- > 0;) {
      const int64_t steps = ++index[axis] < shape[axis] ? 1 : 1 - shape[axis];
      source += steps * from.strides[axis];
      target += steps * to.strides[axis];
      if (steps == 1) break;
      index[axis] = 0;
    }
  }
}

Tensor gather(const Tensor& whole, const Shape& shape, const Strided& place) {
  Tensor part(whole.type(), shape);
  const size_t size = info(whole.type()).size;
  copy_strided(shape, size, {whole.bytes().data() + place.offset * size, scaled(place.strides, size)},
               {part.values<uint8_t>().data(), byte_strides(shape, size)});
  return part;
}

void scatter(const TensorView& part, const Strided& place, std::span<uint8_t> whole) {
  const size_t size = info(part.type).size;
  copy_strided(part.shape, size, {part.bytes.data(), byte_strides(part.shape, size)},
               {whole.data() + place.offset * size, scaled(place.strides, size)});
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
      if (!holds<To>(type, value)) fail("the value {} does not fit {}", static_cast<double>(value), info(type).name);
      return static_cast<To>(value);
    });
  });
  return result;
}

}  // namespace hexane
