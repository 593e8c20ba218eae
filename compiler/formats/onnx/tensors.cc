#include "compiler/formats/onnx/tensors.h"

#include <charconv>

#include "runtime/base/error.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;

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

uint64_t whole_number(const onnx::StringStringEntryProto& entry) {
  uint64_t number = 0;
  const char* end = entry.value().data() + entry.value().size();
  const auto result = std::from_chars(entry.value().data(), end, number);
  if (result.ec != std::errc{} || result.ptr != end) fail("its {} is '{}', not a number", entry.key(), entry.value());
  return number;
}

}  // namespace

// Judged by its spelling only: model caches link each file of a model to a blob outside its folder.
Path beside_model(const Path& model, const Path& location) {
  const Path normal = location.lexically_normal();
  if (normal.empty() || normal.has_root_path() || *normal.begin() == "..") {
    fail("its data is said to be at '{}', which is not inside the model's folder", location.string());
  }
  return fs::absolute(model).parent_path() / normal;
}

Tensor TensorReader::read(const onnx::TensorProto& proto) {
  return within(formatted("tensor '{}'", proto.name()), [&]() -> Tensor {
    const TensorSpec spec{
        proto.name(), static_cast<DataType>(proto.data_type()), {proto.dims().begin(), proto.dims().end()}};
    if (proto.data_location() == onnx::TensorProto::EXTERNAL)
      return {spec.type, spec.shape, external_data(proto, spec.bytes())};
    if (proto.has_raw_data()) return {spec.type, spec.shape, bytes_of(proto.raw_data())};
    switch (info(spec.type).type) {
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
    if (entry.key() == "offset") offset = whole_number(entry);
    if (entry.key() == "length") size = whole_number(entry);
  }
  const Bytes file = files_.try_emplace(location, beside_model(model_, location)).first->second.bytes();
  if (offset > file.size() || size > file.size() - offset) {
    fail("it needs {} bytes from byte {} of {}, which has only {}", size, offset, location.string(), file.size());
  }
  return file.subspan(offset, size);
}

std::vector<uint64_t> TensorReader::hashes() const {
  std::vector<uint64_t> result;
  result.reserve(files_.size());
  for (const auto& [location, file] : files_) result.push_back(hash(file.bytes()));
  return result;
}

void write_tensor(const std::string& name, const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_name(name);
  proto.set_data_type(static_cast<int>(tensor.type()));
  proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
  proto.set_raw_data(std::string(as_text(tensor.bytes())));
}

}  // namespace hexane
