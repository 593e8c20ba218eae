// The families of language models. All are the one transformer of transformer.h; a row says how their files differ.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace hexane {

struct Family {
  std::string name;                  // config.json's `model_type`, and GGUF's `general.architecture`
  std::vector<std::string> classes;  // of `transformers`, which config.json may list as its `architectures`

  bool qkv_bias = false;  // the projections to queries, keys and values always have biases, and the output's has none
  bool mlp_bias = false;  // config.json may give the feed-forward network biases
  bool qk_norm = false;   // each head of queries and of keys has an RMS norm

  // What `transformers` takes where config.json is silent. Without a head size, the heads share the hidden size.
  int64_t default_head_dim = 0;
  int64_t default_context = 32768;
  bool optional_window = false;  // `sliding_window` counts only with `use_sliding_window`

  // GGUF files have the two elements that RoPE rotates together side by side, rather than half a head apart.
  bool gguf_interleaves_heads = false;
};

std::span<const Family> families();

}  // namespace hexane
