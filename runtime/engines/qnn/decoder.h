#pragma once

#include "runtime/engines/qnn/loader.h"

namespace hexane::qnn {

// A language model's graphs, and the KV cache that its methods share. Tensors stay where QNN reads and writes them, so
// a step copies only its own keys and values. Its arguments must outlive it.
class StaticModel {
 public:
  StaticModel(const Package& package, const index::TargetT& target, const Device& device);

  void run(const index::PartitionT& partition, const Bindings& bindings, const RunOptions& options);

 private:
  struct Stage {
    std::unique_ptr<ort::Session> session;
    std::vector<ort::Buffer*> inputs = {};
    std::vector<ort::Buffer*> outputs = {};

    void run() const { session->run(inputs, outputs); }
  };
  // On the NPU, the layers are one stage. On the host, each shard is.
  using Stages = std::vector<Stage>;

  Stages& load(const index::QnnProgramT& program);
  const Stages& stages_of(const index::QnnProgramT& program);  // with their buffers
  std::vector<ort::Buffer*> bind(const Stage& stage, const std::vector<TensorSpec>& specs);
  void when_loaded(const std::function<void()>& body);
  void unload();

  Bytes blob(uint32_t number);
  void write_inputs(const index::QnnStepT& model, const Stage& first, std::span<const int32_t> tokens,
                    uint32_t position);
  void append_to_cache(const Stage& stage, const RunOptions& options);
  void write_logits(const index::PartitionT& partition, const Stage& last, const RunOptions& options,
                    std::span<float> logits);

  const Package& package_;
  const index::TargetT& target_;
  const Device& device_;
  Loader loader_;
  std::map<uint32_t, std::vector<uint8_t>> blobs_;  // the embedding table and its scales
  std::map<uint32_t, Stages> stages_;               // by their wrappers
  std::map<std::string, ort::Buffer> buffers_;      // by name
  std::map<std::string, Tensor> saved_;             // the KV cache, while there are no buffers
};

}  // namespace hexane::qnn
