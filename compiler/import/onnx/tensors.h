// Reads and writes ONNX's tensors, including external data.
#pragma once

#include <onnx-ml.pb.h>

#include <map>

#include "compiler/import/model_file.h"
#include "runtime/base/tensor.h"

namespace hexane {

// The file that a model names. Fails for a model in memory, and unless the file lies inside the model's folder.
Path beside_model(const ModelFile& model, const Path& location);

// Kinds of ONNX element type: float16 and bfloat16; int4 and uint4; those that are a DataType.
bool is_half(int64_t type);
bool is_nibble(int64_t type);
bool is_known_type(int64_t type);

// Reads a model's tensors, wherever their data is.
class TensorReader {
 public:
  explicit TensorReader(ModelFile model) : model_(std::move(model)) {}

  Tensor read(const onnx::TensorProto& proto);
  // 16-bit floats become float32, and 4-bit integers become bytes.
  Tensor read_widened(const onnx::TensorProto& proto);

  // One for each file of external data that has been read.
  std::vector<uint64_t> hashes() const;

 private:
  Tensor read_as(const onnx::TensorProto& proto, DataType type, const Shape& shape);
  Bytes external_data(const onnx::TensorProto& proto, size_t size);

  ModelFile model_;
  std::map<Path, MappedFile> files_;
};

void write_tensor(const std::string& name, const Tensor& tensor, onnx::TensorProto& proto);

}  // namespace hexane
