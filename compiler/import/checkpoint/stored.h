// What the formats share: tensors that lie in mapped files, checked against those files and against the configuration.
#pragma once

#include <functional>
#include <map>

#include "compiler/import/checkpoint/storage.h"
#include "compiler/import/text_file.h"
#include "compiler/models/checkpoint.h"

namespace hexane {

constexpr int64_t kMaxLayers = 256;
constexpr int64_t kMaxWidth = 32768;
constexpr int64_t kMaxHeads = 256;
constexpr int64_t kMaxHeadSize = 256;
constexpr int64_t kMaxTaps = 8;  // of a convolution
constexpr int64_t kMaxVocabulary = 1 << 20;
constexpr int64_t kMaxContext = 1 << 30;
constexpr size_t kMaxTensors = 1 << 16;
constexpr size_t kMaxShards = 1024;

struct StoredTensor {
  const Storage* storage;
  Shape shape;
  Bytes bytes;
};

using StoredTensors = std::map<std::string, StoredTensor>;

struct StoredModel {
  enum class Presence { kNever, kOptional, kAlways };

  TransformerConfig config;
  bool gguf = false;  // which has its own names for tensors
  Presence attention_biases = Presence::kOptional;
  Presence mlp_biases = Presence::kOptional;
  Presence conv_biases = Presence::kOptional;
  Presence head = Presence::kOptional;
  StoredTensors tensors = {};
  std::vector<MappedFile> files = {};
  std::function<std::vector<uint8_t>()> vocabulary = {};
};

// Fails for a Git LFS pointer, which is what a plain clone leaves in place of a large file.
MappedFile map_model_file(const Path& path);

// By the name in config.json, or in GGUF. Fails, listing the families, if there is none.
const Family& find_family(const std::string& name, std::string Family::* kind = &Family::name);

// Fails unless the size of a head, or of the part that RoPE rotates, is even and within the limit.
int64_t checked_head_size(int64_t size, std::string_view what = "its heads' size");

// Fails unless the tensor lies within `data`.
StoredTensor tensor_at(Bytes data, uint64_t offset, const Storage& storage, const Shape& shape);

// Adds one file's tensors. Fails if any overlap, or if another file had the same name.
void add_tensors(StoredTensors& all, StoredTensors more);

// Fails unless the model has exactly the tensors that its configuration calls for.
Checkpoint checkpoint_of(StoredModel model);

}  // namespace hexane
