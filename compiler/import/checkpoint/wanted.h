// The tensors that a configuration calls for, and what llama.cpp does to each when it writes GGUF.
#pragma once

#include "compiler/import/checkpoint/stored.h"

namespace hexane {

struct WantedTensor {
  // Where a row or column of the tensor in `transformers` is in GGUF. Null if all stay in their places.
  using Order = std::function<int64_t(int64_t)>;

  std::string name;
  std::string gguf_name;  // empty if GGUF has it in several parts
  Shape shape;            // GGUF leaves out a convolution's middle axis, of size 1
  StoredModel::Presence presence = StoredModel::Presence::kAlways;
  Order gguf_row = {};
  Order gguf_column = {};
  float (*from_gguf)(float) = nullptr;  // undoes any change to the values
};

std::vector<WantedTensor> wanted_tensors(const StoredModel& model);

}  // namespace hexane
