#include "compiler/models/families.h"

namespace hexane {

std::span<const Family> families() {
  // clang-format off
  static const Family rows[] = {
      {.name = "llama", .classes = {"LlamaForCausalLM", "MistralForCausalLM"}, .mlp_bias = true, .default_context = 2048, .gguf_interleaves_heads = true},
      {.name = "qwen2", .classes = {"Qwen2ForCausalLM"}, .qkv_bias = true, .optional_window = true},
      {.name = "qwen3", .classes = {"Qwen3ForCausalLM"}, .qk_norm = true, .default_head_dim = 128, .optional_window = true},
  };
  // clang-format on
  return rows;
}

}  // namespace hexane
