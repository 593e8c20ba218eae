// A language model as its files give it, whatever their format.
#pragma once

#include <map>

#include "compiler/ir/weights.h"
#include "compiler/models/families.h"
#include "runtime/package/package.h"

namespace hexane {

// The sizes have the names that config.json gives them.
struct TransformerConfig {
  const Family* family = nullptr;
  int64_t layers = 0;
  int64_t hidden_size = 0;        // of the residual stream
  int64_t intermediate_size = 0;  // of the feed-forward network
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t vocab_size = 0;
  int64_t context = 0;  // the most tokens that it was trained for
  float rms_norm_eps = 0;
  // RoPE's radians for each position, after any scaling. The i-th rotates elements i and i + head_dim / 2 of a head.
  std::vector<float> inv_freq = {};
  index::SamplingT sampling = {};  // the defaults that the model's makers ask for
};

struct Checkpoint {
  TransformerConfig config;
  // By the names, and in the layouts, that `transformers` gives them: "model.layers.0.self_attn.q_proj.weight". Each
  // that the configuration calls for is there, in its shape. Optional ones are the projections' biases, and
  // "lm_head.weight", which is absent if the head is tied to the embedding. Reading one fails if any value is not
  // finite.
  std::map<std::string, LazyWeights::Part> tensors = {};
  std::function<uint64_t()> hash = {};                    // of all its files
  std::function<std::vector<uint8_t>()> vocabulary = {};  // the tokenizer and chat format, as llm::Tokenizer reads them
};

}  // namespace hexane
