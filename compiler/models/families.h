// The families of language models. All are the one transformer of transformer.h; a row says how their files differ.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace hexane {

// What mixes tokens in a layer. The last two keep a recurrent state in place of a KV cache.
enum class Mixer { kAttention, kShortConv, kGatedDelta };

// A module's name in `transformers` and in GGUF. They are empty if a family has no such module.
struct Module {
  std::string name = {};
  std::string gguf_name = {};

  explicit operator bool() const { return !name.empty(); }
};

// Those whose names differ between families. All but the first are in each layer.
struct Modules {
  Module final_norm = {"model.norm", "output_norm"};
  Module mixer_norm = {"input_layernorm", "attn_norm"};
  Module qkv = {};     // the projections to queries, keys and values, if they are one matrix
  Module q_norm = {};  // these two are of each head
  Module k_norm = {};
  Module attention_output = {"self_attn.o_proj", "attn_output"};
  Module mixer_post_norm = {};  // of the result, before it is added to the residual stream
  Module mlp_norm = {"post_attention_layernorm", "ffn_norm"};
  Module gate = {"mlp.gate_proj", "ffn_gate"};  // if there is none, its rows are the first half of `up`
  Module up = {"mlp.up_proj", "ffn_up"};
  Module down = {"mlp.down_proj", "ffn_down"};
  Module mlp_post_norm = {};
};

struct Family {
  std::string name;                  // config.json's `model_type`
  std::string gguf_name;             // `general.architecture`; a file is read by the first row that has it
  std::string container = {};        // the `model_type` of a multimodal model that has it as its `text_config`
  std::vector<std::string> classes;  // of `transformers`, which config.json may list as its `architectures`
  // A JSON object: the keys of config.json that the family obeys besides those that all do, and any whose default is
  // its own, each with what `transformers` takes where the file is silent.
  std::string defaults;
  Modules modules = {};
  Mixer other_mixer = Mixer::kAttention;  // of the layers that have no attention

  bool qkv_bias = false;          // the projections to queries, keys and values have biases, and the output's has none
  bool gains_less_one = false;    // its norms multiply by one more than their weights, but for a gated one
  bool scales_embedding = false;  // by the root of the hidden size
  bool gated_attention = false;   // the rows of each head of queries are followed by those of a gate for its result
  bool ships_its_code = false;    // its folders have an `auto_map` to code that `transformers` has taken in

  // GGUF files have the two elements that RoPE rotates together side by side, rather than half a head apart.
  bool gguf_interleaves_heads = false;
};

std::span<const Family> families();

}  // namespace hexane
