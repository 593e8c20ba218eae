// Reads the config.json of `transformers`, versions 4 and 5.
#include <numbers>

#include "compiler/import/hf/hf.h"

namespace hexane {
namespace {

using nlohmann::json;
using Presence = StoredModel::Presence;

std::vector<float> inv_freq_of(const Settings& settings, const TransformerConfig& config) {
  // transformers 4 has rope_scaling, with rope_theta beside it; transformers 5 has everything in rope_parameters.
  settings.ignore({"rope_parameters", "original_max_position_embeddings"});
  const std::string key = settings["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling";
  if (settings.has(key) && !settings[key].is_object()) settings.refuse(key, "it must be an object");
  const Settings rope(settings[key]);
  for (const json& value : settings[key]) {
    if (value.is_object()) settings.refuse(key, "Hexane has the same RoPE in every layer");
  }
  settings.expect("partial_rotary_factor", 1, kNoPartialRope);
  rope.expect("partial_rotary_factor", 1, kNoPartialRope);

  std::vector<float> inv_freq =
      unscaled_inv_freq(rope.positive("rope_theta", settings.positive("rope_theta", 10000)), config.head_dim);
  const std::string kind_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string kind = rope.text(kind_key, "default");
  within(key, [&] {
    if (kind != "default" && kind != "linear" && kind != "llama3") rope.refuse(kind_key, kRopeKinds);
    // As in `transformers`, a kind of scaling ignores the keys that it does not use.
    rope.ignore({"type", "factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"});
    rope.refuse_unread(kRopeKinds);
    if (kind == "default") return;
    const double factor = rope.positive("factor");
    for (float& frequency : inv_freq) {
      // llama3 keeps frequencies with many cycles in the original context, scales those with few, and interpolates.
      double kept = 0;
      if (kind == "llama3") {
        const double low = rope.positive("low_freq_factor"), high = rope.positive("high_freq_factor");
        if (high < low) rope.refuse("high_freq_factor", "it must not be less than low_freq_factor");
        const char* first = "original_max_position_embeddings";  // the top-level key takes precedence
        const double cycles = settings.count(first, kMaxContext, rope.count(first, kMaxContext, config.context)) *
                              double{frequency} / (2 * std::numbers::pi);
        kept = cycles >= high ? 1 : cycles <= low ? 0 : (cycles - low) / (high - low);
      }
      frequency *= kept + (1 - kept) / factor;
    }
  });
  return inv_freq;
}

void check_full_attention(const Settings& settings, const TransformerConfig& config) {
  for (const json& kind : settings["layer_types"]) {
    if (kind != "full_attention") settings.refuse("layer_types", kNoWindows);
  }
  settings.expect("is_causal", true, kOnlyCausal);
  settings.expect("attention_chunk_size", nullptr, "Hexane does not run attention in chunks");

  // Qwen's files give a window whether or not any layer uses it.
  settings.ignore({"use_sliding_window", "max_window_layers", "sliding_window"});
  const bool is_optional = config.family->optional_window;
  const bool in_use = !is_optional || (settings.flag("use_sliding_window") && !settings.has("layer_types") &&
                                       settings.real("max_window_layers", 28) < config.layers);
  const int64_t usual_window = is_optional && settings.is_absent("sliding_window") ? 4096 : config.context;
  if (in_use && settings.count("sliding_window", kMaxContext, usual_window) < config.context)
    settings.refuse(settings.has("sliding_window") ? "sliding_window" : "use_sliding_window", kNoWindows);
}

// Any other class, or code that comes with the model, may compute anything.
void check_model_class(const Settings& settings) {
  std::vector<std::string> classes;
  for (const Family& family : families()) classes.insert(classes.end(), family.classes.begin(), family.classes.end());
  for (const json& name : settings["architectures"]) {
    if (!name.is_string() || std::ranges::count(classes, lowercase(name.get<std::string>()), lowercase) == 0)
      settings.refuse("architectures", "Hexane runs " + join(classes));
  }
  for (const char* kind : {"AutoConfig", "AutoModel", "AutoModelForCausalLM"}) {
    if (settings["auto_map"].contains(kind))
      settings.refuse("auto_map", "Hexane does not run a model's own code; if it needs none, remove the key");
  }
}

void check_weights(const Settings& settings) {
  for (const char* key : {"quantization_config", "compression_config", "quantization"})
    settings.expect(key, nullptr, "use the float model that this was made from, or a GGUF file");
  settings.expect("transformers_weights", nullptr, "name that .safetensors file as the model, and remove the key");
}

// Keys of other families, and of `transformers` as a whole, each with the value that leaves the decoder as it is.
void check_arithmetic(const Settings& settings) {
  static const json neutral = json::parse(R"({
    "per_layer_config": {}, "kv_sharing_modes": null, "pruned_heads": {}, "is_encoder_decoder": false,
    "add_cross_attention": false, "rope_interleaved": false, "rope_traditional": false, "use_mrope": false,
    "no_rope_layers": null, "alibi": false, "clip_qkv": null, "attn_logit_softcapping": 0,
    "final_logit_softcapping": 0, "attention_multiplier": null, "query_pre_attn_scalar": null,
    "embedding_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1, "logit_scale": 1, "scale_emb": 1,
    "scale_depth": null, "dual_chunk_attention_config": null})");
  for (auto entry = neutral.begin(); entry != neutral.end(); ++entry)
    settings.expect(entry.key(), *entry, "that changes the arithmetic in a way that Hexane's decoder lacks");
  for (const char* key : {"num_experts", "num_local_experts"}) settings.expect(key, 0, kNoExperts);
  if (settings["hidden_act"] != "swish") settings.expect("hidden_act", "silu", "Hexane's decoder has only silu");
}

void ignore_bookkeeping(const Settings& settings) {
  // Keys of training, of how `transformers` runs the model, and of the tools that saved it.
  settings.ignore({"initializer_range", "attention_dropout", "pretraining_tp", "gradient_checkpointing", "id2label",
                   "label2id", "problem_type", "dtype", "torch_dtype", "attn_implementation", "return_dict",
                   "chunk_size_feed_forward", "is_decoder", "tokenizer_class", "is_llama_config",
                   "transformers.js_config"});
  // Not every family reads these, and the tensors show which biases there are.
  settings.ignore({"attention_bias", "mlp_bias"});
  for (const std::string& key : settings.unread()) {
    if (key.starts_with('_') || key.starts_with("unsloth")) settings.ignore({key});
  }
}

}  // namespace

// The defaults are those of `transformers`.
StoredModel model_of_config(const Settings& settings) {
  const Family& family = find_family(settings.text("model_type"));
  TransformerConfig config{.family = &family};
  check_model_class(settings);
  check_weights(settings);
  check_arithmetic(settings);
  ignore_bookkeeping(settings);

  config.layers = settings.count("num_hidden_layers", kMaxLayers);
  config.hidden_size = settings.count("hidden_size", kMaxWidth);
  config.intermediate_size = settings.count("intermediate_size", kMaxWidth);
  config.heads = settings.count("num_attention_heads", kMaxHeads);
  config.kv_heads = settings.count("num_key_value_heads", kMaxHeads, config.heads);
  config.head_dim =
      settings.count("head_dim", kMaxHeadSize,
                     family.default_head_dim > 0 ? family.default_head_dim : config.hidden_size / config.heads);
  config.vocab_size = settings.count("vocab_size", kMaxVocabulary);
  config.context = settings.count("max_position_embeddings", kMaxContext, family.default_context);
  config.rms_norm_eps = settings.positive("rms_norm_eps", 1e-6);
  config.inv_freq = inv_freq_of(settings, config);
  check_full_attention(settings, config);

  const auto presence = [](bool present) { return present ? Presence::kAlways : Presence::kNever; };
  return {.config = config,
          .attention_biases = presence(!family.qkv_bias && settings.flag("attention_bias")),
          .mlp_biases = presence(family.mlp_bias && settings.flag("mlp_bias")),
          .head = settings.flag("tie_word_embeddings") ? Presence::kOptional : Presence::kAlways};
}

}  // namespace hexane
