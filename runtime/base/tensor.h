// Element types, shapes and dense tensors.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

// Numbered as in ONNX.
enum class DataType : int32_t {
  kFloat32 = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUint32 = 12,
  kUint64 = 13,
};

struct TypeInfo {
  DataType type;
  std::string_view name;
  char kind;  // NumPy's: f, i, u or b
  size_t size;
};

std::span<const TypeInfo> all_types();

// Fails for a number that is not one of the types above.
const TypeInfo& info(DataType type);

using Shape = std::vector<int64_t>;

constexpr size_t kMaxRank = 8;
constexpr int64_t kMaxElements = int64_t{1} << 30;

// Fails for a negative size, or a shape beyond the limits.
int64_t element_count(std::span<const int64_t> shape);

// "1x3x224x224"
std::string to_string(const Shape& shape);

struct TensorSpec {
  std::string name;
  DataType type = DataType::kFloat32;
  Shape shape;

  size_t bytes() const { return element_count(shape) * info(type).size; }
};

// "image: float32 1x3x224x224"
std::string to_string(const TensorSpec& spec);

// A dense row-major array.
class Tensor {
 public:
  // Filled with zeros.
  Tensor(DataType type, Shape shape);

  // Fails unless `data` has exactly the right size.
  Tensor(DataType type, Shape shape, Bytes data);

  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  Bytes bytes() const { return data_; }

  template <typename T>
  std::span<T> values() {
    return values_in<T>(std::span(data_));
  }
  template <typename T>
  std::span<const T> values() const {
    return values_in<const T>(bytes());
  }

  Tensor reshaped(Shape shape) const { return {type_, std::move(shape), data_}; }

 private:
  DataType type_;
  Shape shape_;
  std::vector<uint8_t> data_;
};

// A tensor that does not own its bytes.
struct TensorView {
  TensorView(DataType type, Shape shape, Bytes bytes) : type(type), shape(std::move(shape)), bytes(bytes) {}
  TensorView(const Tensor& tensor) : TensorView(tensor.type(), tensor.shape(), tensor.bytes()) {}

  template <typename T>
  std::span<const T> values() const {
    return values_in<const T>(bytes);
  }
  Tensor copy() const { return {type, shape, bytes}; }

  DataType type;
  Shape shape;
  Bytes bytes;
};

}  // namespace hexane
