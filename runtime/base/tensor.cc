#include "runtime/base/tensor.h"

#include "runtime/base/error.h"

namespace hexane {

std::span<const TypeInfo> all_types() {
  using enum DataType;
  static constexpr TypeInfo kTypes[] = {
      {kFloat16, "float16", 'f', 2}, {kFloat32, "float32", 'f', 4}, {kFloat64, "float64", 'f', 8},
      {kInt8, "int8", 'i', 1},       {kInt16, "int16", 'i', 2},     {kInt32, "int32", 'i', 4},
      {kInt64, "int64", 'i', 8},     {kUint8, "uint8", 'u', 1},     {kUint16, "uint16", 'u', 2},
      {kUint32, "uint32", 'u', 4},   {kUint64, "uint64", 'u', 8},   {kBool, "bool", 'b', 1},
  };
  return kTypes;
}

const TypeInfo& info(DataType type) {
  const auto found = std::ranges::find(all_types(), type, &TypeInfo::type);
  if (found == all_types().end()) {
    fail("element type {} (as ONNX numbers them) is not supported; the supported ones are {}", static_cast<int>(type),
         join(all_types(), ", ", &TypeInfo::name));
  }
  return *found;
}

int64_t element_count(std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank) fail("a tensor has {} dimensions; the limit is {}", shape.size(), kMaxRank);
  int64_t count = 1;  // leaving out zeros, so that the strides of an empty tensor are within the limit too
  for (const int64_t size : shape) {
    if (size < 0) fail("shape {} has a negative size", join(shape, "x"));
    count *= std::clamp<int64_t>(size, 1, kMaxElements + 1);
    if (count > kMaxElements) {
      fail("shape {} is over the limit of {} elements in a tensor", join(shape, "x"), kMaxElements);
    }
  }
  return std::ranges::count(shape, 0) == 0 ? count : 0;
}

std::string to_string(const Shape& shape) { return shape.empty() ? "scalar" : join(shape, "x"); }

std::string to_string(const TensorSpec& spec) {
  return formatted("{}: {} {}", spec.name, info(spec.type).name, to_string(spec.shape));
}

Tensor::Tensor(DataType type, Shape shape)
    : type_(type), shape_(std::move(shape)), data_(element_count(shape_) * info(type).size) {}

Tensor::Tensor(DataType type, Shape shape, Bytes data) : type_(type), shape_(std::move(shape)) {
  const size_t expected = element_count(shape_) * info(type).size;
  if (data.size() != expected) {
    fail("{} {} takes {} bytes, but there are {}", info(type).name, to_string(shape_), expected, data.size());
  }
  data_.assign(data.begin(), data.end());
}

}  // namespace hexane
