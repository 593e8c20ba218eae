#include "compiler/import/gguf/config.h"

#include <cmath>

namespace hexane {
namespace {

using nlohmann::json;

// What a file leaves out, llama.cpp takes from its family, as `transformers` would by default. A key that only some
// families have stays unread in any other, and so is refused.
class MetadataReader {
 public:
  MetadataReader(const json& metadata, StoredTensors& tensors)
      : family_(family_of_gguf(metadata)), settings_(metadata, family_.gguf_name + "."), tensors_(tensors) {}

  TransformerConfig read() && {
    settings_.expect("attention.causal", true, kOnlyCausal);
    for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) settings_.expect(key, 0, kNoSoftCaps);
    const std::vector<int64_t> kv_heads = read_sizes();
    read_multipliers(std::ssize(kv_heads));
    const Rope rope = scaled_rope();
    for (const int64_t heads : kv_heads) config_.layers.push_back(layer(std::ssize(config_.layers), heads > 0, rope));

    // Bookkeeping has other prefixes, so any further key of the family's describes the model. In text, M-RoPE's
    // sections all have the same position.
    settings_.ignore({"vocab_size", "rope.scale_linear", "rope.scaling.original_context_length",
                      "rope.scaling.finetuned", "rope.dimension_sections", "tensor_data_layout",
                      "attention.layer_norm_epsilon", "rope.freq_base_swa"});
    settings_.ignore_at({{"expert_count", 0},
                         {"expert_used_count", 0},
                         {"pooling_type", 0},
                         {"logit_scale", 1},
                         {"use_parallel_residual", false},
                         {"rope.scaling.attn_factor", 1},
                         {"attention.max_alibi_bias", 0},
                         {"attention.clamp_kqv", 0},
                         {"attention.scale", 0}});
    settings_.refuse_unread("this family's decoder has no such setting, and without it results might be wrong");
    return std::move(config_);
  }

 private:
  // Returns each layer's heads of keys and values, which are 0 where it has no attention.
  std::vector<int64_t> read_sizes() {
    const int64_t blocks = settings_.count("block_count", kMaxLayers);
    config_.hidden_size = settings_.count("embedding_length", kMaxWidth);
    config_.intermediate_size = settings_.count("feed_forward_length", kMaxWidth);
    config_.heads = settings_.count("attention.head_count", kMaxHeads);
    config_.head_dim =
        checked_head_size(settings_.count("attention.key_length", kMaxHeadSize, config_.hidden_size / config_.heads));
    settings_.expect("attention.value_length", config_.head_dim, "Hexane needs values and keys of one size");
    config_.context = settings_.count("context_length", kMaxContext);
    if (family_.other_mixer == Mixer::kShortConv) config_.conv_taps = settings_.count("shortconv.l_cache", kMaxTaps);
    if (family_.other_mixer == Mixer::kGatedDelta) {
      config_.conv_taps = settings_.count("ssm.conv_kernel", kMaxTaps);
      const int64_t heads = settings_.count("ssm.time_step_rank", kMaxHeads);
      config_.delta = {settings_.count("ssm.group_count", kMaxHeads), settings_.count("ssm.state_size", kMaxHeadSize),
                       heads, settings_.count("ssm.inner_size", heads * kMaxHeadSize) / heads};
    }
    // Not every file states this.
    const auto embedding = tensors_.find("token_embd.weight");
    if (embedding != tensors_.end() && !embedding->second.shape.empty())
      config_.vocab_size = embedding->second.shape[0];
    if (config_.vocab_size > kMaxVocabulary)
      fail("its vocabulary has {} tokens; the limit is {}", config_.vocab_size, kMaxVocabulary);

    std::vector<int64_t> kv_heads = kv_heads_of(blocks);
    for (int64_t number = 0; family_.other_mixer == Mixer::kGatedDelta && number < blocks; ++number) {
      const bool is_full = ends_period(number, "full_attention_interval", "full_attention_interval");
      if (flag_of("attention.recurrent_layers", number).value_or(!is_full)) kv_heads[number] = 0;
    }
    // The last blocks may be for multi-token prediction, which only drafts.
    const char* key = "nextn_predict_layers";
    for (int64_t left = settings_[key] == 0 ? 0 : settings_.count(key, blocks - 1, 0); left > 0; --left) {
      kv_heads.pop_back();
      const std::string prefix = formatted("blk.{}.", kv_heads.size());
      std::erase_if(tensors_, [&](const auto& entry) { return entry.first.starts_with(prefix); });
    }
    return kv_heads;
  }

  std::vector<int64_t> kv_heads_of(int64_t blocks) {
    const char* key = "attention.head_count_kv";
    if (!settings_[key].is_array()) {
      config_.kv_heads = settings_.count(key, kMaxHeads, config_.heads);
      return std::vector(blocks, config_.kv_heads);
    }
    const std::vector kv_heads = map_to_vector(settings_.numbers(key, blocks), [](float n) { return int64_t(n); });
    config_.kv_heads = std::clamp<int64_t>(std::ranges::max(kv_heads), 1, kMaxHeads);
    for (const int64_t heads : kv_heads) {
      if (heads != config_.kv_heads && (heads != 0 || family_.other_mixer == Mixer::kAttention))
        settings_.refuse(key, "Hexane needs the same heads in every layer that has attention");
    }
    return kv_heads;
  }

  void read_multipliers(int64_t layers) {
    config_.rms_norm_eps = settings_.positive("attention.layer_norm_rms_epsilon");
    if (own_.value("hidden_activation", "") == "gelu_pytorch_tanh")
      config_.activation = TransformerConfig::Activation::kGeluTanh;
    if (family_.scales_embedding) config_.embedding_multiplier = std::sqrt(config_.hidden_size);
    // No file says so, but Gemma 3 27B scales its scores as if its heads shared the hidden size.
    constexpr int64_t kLayersOf27B = 62;
    if (own_.contains("query_pre_attn_scalar") && layers == kLayersOf27B)
      config_.attention_multiplier = std::sqrt(static_cast<double>(config_.heads) / config_.hidden_size);
    if (!own_.contains("embedding_multiplier")) return;
    config_.embedding_multiplier = settings_.multiplier("embedding_scale");
    config_.residual_multiplier = settings_.multiplier("residual_scale");
    config_.logits_scaling = settings_.multiplier("logit_scale");
    if (settings_.has("attention.scale")) config_.attention_multiplier = settings_.multiplier("attention.scale");
    // Granite 4's files have the sizes of Mamba layers and of shared experts, even if they have neither.
    settings_.ignore({"ssm.conv_kernel", "ssm.state_size", "ssm.group_count", "ssm.inner_size", "ssm.time_step_rank",
                      "expert_shared_feed_forward_length"});
  }

  // A tensor with a divisor for each frequency; ones if there is none.
  std::vector<float> divisors(const char* name, size_t size) {
    std::vector<float> values(size, 1);
    const auto found = tensors_.extract(name);
    if (!found) return values;
    const StoredTensor& tensor = found.mapped();
    if (tensor.shape != Shape{std::ssize(values)})
      fail("tensor {} is {}, but the heads call for {}", name, to_string(tensor.shape), size);
    tensor.storage->decode(tensor.bytes.data(), std::ssize(values) / tensor.storage->block, values.data());
    return values;
  }

  Rope scaled_rope() {
    const char* key = "rope.dimension_count";
    if (!own_.contains("partial_rotary_factor")) settings_.expect(key, config_.head_dim, kNoPartialRope);
    const int64_t elements =
        checked_head_size(settings_.count(key, config_.head_dim, config_.head_dim), "the part that RoPE rotates");
    const double base = settings_.positive("rope.freq_base", 10000);
    const std::string kind = settings_.text("rope.scaling.type", "linear");
    key = settings_.has("rope.scaling.factor") ? "rope.scaling.factor" : "rope.scale_linear";
    const double factor = kind == "none" || settings_[key] == 0 ? 1 : settings_.positive(key, 1);
    const int64_t original = settings_.count("rope.scaling.original_context_length", kMaxContext, config_.context);
    if (settings_.real("attention.temperature_scale", 0) != 0) config_.scales_queries_from = original;

    Rope rope{slowed(unscaled_inv_freq(base, elements), std::vector<float>(elements / 2, factor))};
    if (kind == "yarn") {
      const RopeRamp ramp{factor, original, settings_.positive("rope.scaling.yarn_beta_slow", 1),
                          settings_.positive("rope.scaling.yarn_beta_fast", 32)};
      const double of_all = yarn_attention_factor(factor, settings_.real("rope.scaling.yarn_log_multiplier", 0));
      rope = {yarn_inv_freq(base, elements, ramp),
              settings_.positive("rope.scaling.yarn_attn_factor", yarn_attention_factor(factor) / of_all)};
    } else if (kind != "none" && kind != "linear" && kind != "longrope") {
      settings_.refuse("rope.scaling.type", kRopeKinds);
    }
    rope.attention_factor *= settings_.positive("rope.scaling.attn_factor", 1);
    rope.inv_freq = slowed(rope.inv_freq, divisors("rope_freqs.weight", elements / 2));  // Llama 3's scaling
    if (tensors_.contains("rope_factors_long.weight")) {
      rope.long_inv_freq = slowed(rope.inv_freq, divisors("rope_factors_long.weight", elements / 2));
      rope.inv_freq = slowed(rope.inv_freq, divisors("rope_factors_short.weight", elements / 2));
      rope.short_context = original;
    }
    return rope;
  }

  // Of a key that has one for each layer, if the file has the key.
  std::optional<bool> flag_of(const char* key, int64_t number) const {
    if (!settings_.has(key)) return std::nullopt;
    const json flag =
        settings_[key].is_array() && number < std::ssize(settings_[key]) ? settings_[key][number] : json();
    if (!flag.is_boolean() && flag != 0 && flag != 1) settings_.refuse(key, "it must have a flag for each layer");
    return flag == true || flag == 1;
  }

  // Whether the layer is the last of a period that the family has. The file may give another length.
  bool ends_period(int64_t number, const char* own_key, const char* key) const {
    return own_.contains(own_key) && (number + 1) % settings_.count(key, kMaxContext, own_[own_key]) == 0;
  }

  LayerConfig layer(int64_t number, bool has_heads, const Rope& rope) const {
    if (!has_heads) return {family_.other_mixer};
    // In Granite's files, this key says whether there is any RoPE.
    const bool lacks_rope = ends_period(number, "no_rope_layer_interval", "no_rope_layer_step") ||
                            (own_.contains("embedding_multiplier") && settings_["rope.scaling.finetuned"] == false);
    LayerConfig layer{.rope = lacks_rope ? Rope() : rope};
    const char* key = "attention.sliding_window";
    if (settings_[key] != 0 && !is_global(number)) layer.window = settings_.count(key, kMaxContext, 0);
    if (layer.window > 0 && own_.contains("rope_local_base_freq")) {
      const double base = settings_.positive("rope.freq_base_swa", own_["rope_local_base_freq"]);
      layer.rope = {unscaled_inv_freq(base, config_.head_dim)};
    }
    return layer;
  }

  // The pattern is a period, or says of each layer whether it slides.
  bool is_global(int64_t number) const {
    const char* key = "attention.sliding_window_pattern";
    if (settings_[key].is_array()) return !*flag_of(key, number);
    if (settings_.has(key)) return (number + 1) % settings_.count(key, kMaxContext) == 0;
    return ends_period(number, "sliding_window_pattern", key);
  }

  const Family& family_;
  const json own_ = defaults_of(family_);
  const Settings settings_;
  StoredTensors& tensors_;
  TransformerConfig config_{.family = &family_};
};

}  // namespace

const Family& family_of_gguf(const json& metadata) {
  const Settings general(metadata, "general.");
  const std::string name = general.text("architecture");
  Settings(metadata, name + ".").expect("expert_count", 0, kNoExperts);
  if (name == "granitehybrid") general.refuse("architecture", kNoMamba);
  return find_family(name, &Family::gguf_name);
}

TransformerConfig config_of_gguf(const json& metadata, StoredTensors& tensors) {
  Settings(metadata, "general.")
      .expect("type", "model", "Hexane reads whole models; give an adapter to --lora, and its base as the model");
  TransformerConfig config = MetadataReader(metadata, tensors).read();
  const Settings sampling(metadata, "general.sampling.");
  config.sampling = sampling_of_gguf(sampling);
  sampling.note_unread("the GGUF file");
  return config;
}

}  // namespace hexane
