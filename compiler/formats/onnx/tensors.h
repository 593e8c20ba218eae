#pragma once

#include <onnx-ml.pb.h>

#include <map>

#include "runtime/base/tensor.h"

namespace hexane {

// Reads a model's tensors, wherever their data is. External data must lie inside the model's folder.
class TensorReader {
 public:
  explicit TensorReader(const Path& model);

  Tensor read(const onnx::TensorProto& proto);

  // Of the external data that has been read.
  std::vector<uint64_t> hashes() const;

 private:
  Bytes external_data(const onnx::TensorProto& proto, size_t size);

  Path folder_;
  std::map<Path, MappedFile> files_;
};

void write_tensor(const std::string& name, const Tensor& tensor, onnx::TensorProto& proto);

}  // namespace hexane
