#pragma once

#include <onnx-ml.pb.h>

#include <map>

#include "runtime/base/tensor.h"

namespace hexane {

// The file that a model names. Fails unless it lies inside the model's folder.
Path beside_model(const Path& model, const Path& location);

// Reads a model's tensors, wherever their data is.
class TensorReader {
 public:
  explicit TensorReader(Path model) : model_(std::move(model)) {}

  Tensor read(const onnx::TensorProto& proto);

  // Of the external data that has been read.
  std::vector<uint64_t> hashes() const;

 private:
  Bytes external_data(const onnx::TensorProto& proto, size_t size);

  Path model_;
  std::map<Path, MappedFile> files_;
};

void write_tensor(const std::string& name, const Tensor& tensor, onnx::TensorProto& proto);

}  // namespace hexane
