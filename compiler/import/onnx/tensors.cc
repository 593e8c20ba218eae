#include "compiler/import/onnx/tensors.h"

#include <bit>

#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// ONNX keeps narrow types, and the bits of float16, in the low bytes of wider fields.
template <typename Field>
Tensor from_field(const TensorSpec& spec, const Field& field) {
  std::vector<uint8_t> bytes;
  for (const auto& value : field) {
    const auto* start = reinterpret_cast<const uint8_t*>(&value);
    bytes.insert(bytes.end(), start, start + info(spec.type).size);
  }
  return {spec.type, spec.shape, bytes};
}

uint64_t number_of(const onnx::StringStringEntryProto& entry) {
  const std::optional number = whole_number<uint64_t>(entry.value());
  if (!number) fail("its {} is '{}', not a number", entry.key(), entry.value());
  return *number;
}

float from_float16(uint16_t bits) { return static_cast<float>(std::bit_cast<_Float16>(bits)); }
float from_bfloat16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

Tensor from_nibbles(Bytes pairs, const Shape& shape, bool is_signed) {
  Tensor result(is_signed ? DataType::kInt8 : DataType::kUint8, shape);
  const std::span values = result.values<int8_t>();
  for (size_t i = 0; i < values.size(); ++i) {
    const int nibble = pairs[i / 2] >> i % 2 * 4 & 0xf;
    values[i] = static_cast<int8_t>(is_signed && nibble > 7 ? nibble - 16 : nibble);
  }
  return result;
}

}  // namespace

// Links are not resolved, since model caches link each file of a model to a blob outside its folder.
Path beside_model(const ModelFile& model, const Path& location) {
  if (model.bytes) {
    fail(
        "its data is in the external file '{}', but a model given as bytes has no folder; give the model's path, or "
        "embed the data in it",
        location.string());
  }
  const Path normal = location.lexically_normal();
  if (normal.empty() || normal.has_root_path() || *normal.begin() == "..") {
    fail("its data is said to be at '{}', which is not inside the model's folder", location.string());
  }
  return std::filesystem::absolute(model.path).parent_path() / normal;
}

bool is_half(int64_t type) { return type == onnx::TensorProto::FLOAT16 || type == onnx::TensorProto::BFLOAT16; }

bool is_nibble(int64_t type) { return type == onnx::TensorProto::INT4 || type == onnx::TensorProto::UINT4; }

bool is_known_type(int64_t type) {
  return std::ranges::count(all_types(), static_cast<DataType>(type), &TypeInfo::type) > 0;
}

Tensor TensorReader::read(const onnx::TensorProto& proto) {
  return read_as(proto, static_cast<DataType>(proto.data_type()), {proto.dims().begin(), proto.dims().end()});
}

Tensor TensorReader::read_widened(const onnx::TensorProto& proto) {
  const Shape shape(proto.dims().begin(), proto.dims().end());
  const int type = proto.data_type();
  if (is_half(type)) {
    const auto widen = type == onnx::TensorProto::BFLOAT16 ? from_bfloat16 : from_float16;
    return mapped<float, uint16_t>(read_as(proto, DataType::kUint16, shape), DataType::kFloat32, widen);
  }
  if (!is_nibble(type)) return read(proto);
  const Tensor pairs = read_as(proto, DataType::kUint8, {(element_count(shape) + 1) / 2});
  return from_nibbles(pairs.bytes(), shape, type == onnx::TensorProto::INT4);
}

Tensor TensorReader::read_as(const onnx::TensorProto& proto, DataType type, const Shape& shape) {
  return within(formatted("tensor '{}'", proto.name()), [&]() -> Tensor {
    const TensorSpec spec{proto.name(), type, shape};
    if (proto.data_location() == onnx::TensorProto::EXTERNAL) return {type, shape, external_data(proto, spec.bytes())};
    if (proto.has_raw_data()) return {type, shape, bytes_of(proto.raw_data())};
    switch (info(type).type) {
      case DataType::kFloat32:
        return from_field(spec, proto.float_data());
      case DataType::kFloat64:
        return from_field(spec, proto.double_data());
      case DataType::kInt64:
        return from_field(spec, proto.int64_data());
      case DataType::kUint32:
      case DataType::kUint64:
        return from_field(spec, proto.uint64_data());
      default:
        return from_field(spec, proto.int32_data());
    }
  });
}

Bytes TensorReader::external_data(const onnx::TensorProto& proto, size_t size) {
  Path location;
  uint64_t offset = 0;
  for (const auto& entry : proto.external_data()) {
    if (entry.key() == "location") location = entry.value();
    if (entry.key() == "offset") offset = number_of(entry);
    if (entry.key() == "length") size = number_of(entry);
  }
  const Bytes file = files_.try_emplace(location, beside_model(model_, location)).first->second.bytes();
  if (offset > file.size() || size > file.size() - offset) {
    fail("it needs {} bytes from byte {} of {}, which has only {}", size, offset, location.string(), file.size());
  }
  return file.subspan(offset, size);
}

std::vector<uint64_t> TensorReader::hashes() const {
  return map_to_vector(files_, [](const auto& entry) { return hash(entry.second.bytes()); });
}

void write_tensor(const std::string& name, const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_name(name);
  proto.set_data_type(static_cast<int>(tensor.type()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  proto.set_raw_data(std::string(as_text(tensor.bytes())));
}

}  // namespace hexane
