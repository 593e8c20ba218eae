// A language model as its files give it, whatever their format.
#pragma once

#include <map>

#include "compiler/ir/weights.h"
#include "compiler/models/families.h"
#include "compiler/models/rope.h"
#include "runtime/package/package.h"

namespace hexane {

struct LayerConfig {
  Mixer mixer = Mixer::kAttention;
  int64_t window = 0;  // if not 0, a token attends only to so many positions, its own included
  Rope rope = {};
};

// Of a gated delta network. Several heads of values may share one of queries and keys.
struct DeltaConfig {
  int64_t key_heads = 0;
  int64_t key_dim = 0;
  int64_t value_heads = 0;
  int64_t value_dim = 0;

  int64_t keys() const { return key_heads * key_dim; }
  int64_t values() const { return value_heads * value_dim; }
};

// The sizes and multipliers have the names that config.json gives them.
struct TransformerConfig {
  enum class Activation { kSilu, kGeluTanh };

  const Family* family = nullptr;
  std::vector<LayerConfig> layers = {};
  int64_t hidden_size = 0;        // of the residual stream
  int64_t intermediate_size = 0;  // of the feed-forward network
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t vocab_size = 0;
  int64_t context = 0;  // the most tokens that it was trained for
  // If not 0, the model scales its queries from this position on, which Hexane does not: `llama_4_scaling_beta`.
  int64_t scales_queries_from = 0;
  float rms_norm_eps = 0;
  Activation activation = Activation::kSilu;  // of the feed-forward network's gate
  double embedding_multiplier = 1;
  double attention_multiplier = 0;  // of the scores; 0 is one over the root of the head size
  double residual_multiplier = 1;   // of all that layers add to the residual stream
  double logits_scaling = 1;        // which divides them
  int64_t conv_taps = 0;            // in a layer without attention
  DeltaConfig delta = {};
  index::SamplingT sampling = {};  // the defaults that the model's makers ask for
};

// How llama.cpp would hold a model, whatever its own files are. An adapter in GGUF is made to fit that.
struct GgufLayout {
  struct Tensor {
    std::string name;                       // in the checkpoint
    std::function<int64_t(int64_t)> place;  // where each of its rows is in GGUF
  };

  std::string architecture = {};
  // By GGUF's names. It lacks any tensor that GGUF changes in more than the order of its rows.
  std::map<std::string, Tensor> tensors = {};
};

struct Checkpoint {
  TransformerConfig config;
  // By the names, and in the layouts, that `transformers` gives them: "model.layers.0.self_attn.q_proj.weight". Each
  // that the configuration calls for is there, in its shape. Optional ones are the biases, and
  // "lm_head.weight", which is absent if the head is tied to the embedding. Reading one fails if any value is not
  // finite.
  std::map<std::string, LazyWeights::Part> tensors = {};
  std::function<uint64_t()> hash = {};                    // of all its files
  std::function<std::vector<uint8_t>()> vocabulary = {};  // the tokenizer and chat format, as llm::Tokenizer reads them
  GgufLayout gguf = {};
};

}  // namespace hexane
