#include "compiler/import/hf/config.h"

#include <cmath>

namespace hexane {
namespace {

using nlohmann::json;
using Presence = StoredModel::Presence;

void refuse_experts(const Settings& settings) {
  for (const char* key : {"num_experts", "num_local_experts", "n_routed_experts"}) settings.expect(key, 0, kNoExperts);
}

// Any other class, or code that comes with the model, may compute anything.
void check_model_class(const Settings& settings, const Family& family) {
  std::vector<std::string> classes;
  for (const Family& any : families()) classes = concatenated(classes, any.classes);
  for (const json& name : settings["architectures"]) {
    if (!name.is_string() || std::ranges::count(classes, lowercase(name.get<std::string>()), lowercase) == 0)
      settings.refuse("architectures", formatted("of this family, Hexane runs {}", join(family.classes)));
  }
  const Settings code(settings["auto_map"]);
  for (const auto& [kind, file] :
       {std::pair("AutoConfig", "configuration"), {"AutoModel", "modeling"}, {"AutoModelForCausalLM", "modeling"}}) {
    if (!code.has(kind)) continue;
    if (!family.ships_its_code || code[kind].dump().find(formatted("{}_{}.", file, family.name)) == std::string::npos)
      settings.refuse("auto_map", "Hexane does not run a model's own code; if it needs none, remove the key");
  }
}

void check_weights(const Settings& settings) {
  for (const char* key : {"quantization_config", "compression_config", "quantization"})
    settings.expect(key, nullptr, "use the float model that this was made from, or a GGUF file");
  settings.expect("transformers_weights", nullptr, "name that .safetensors file as the model, and remove the key");
}

// Keys of other families, and of `transformers` as a whole, each with the value that leaves the decoder as it is.
void check_arithmetic(const Settings& settings, const json& own) {
  static const json neutral = json::parse(R"({
    "per_layer_config": {}, "kv_sharing_modes": null, "pruned_heads": {}, "is_encoder_decoder": false,
    "add_cross_attention": false, "rope_interleaved": false, "rope_traditional": false, "use_mrope": false,
    "no_rope_layers": null, "alibi": false, "clip_qkv": null,
    "position_embedding_type": "rope", "attention_multiplier": null, "query_pre_attn_scalar": null,
    "embedding_multiplier": 1, "residual_multiplier": 1, "logits_scaling": 1, "logit_scale": 1, "scale_emb": 1,
    "scale_depth": null, "dual_chunk_attention_config": null})");
  for (auto entry = neutral.begin(); entry != neutral.end(); ++entry) {
    if (!own.contains(entry.key()))
      settings.expect(entry.key(), *entry, "that changes the arithmetic in a way that this family's decoder lacks");
  }
  refuse_experts(settings);
  for (const char* key : {"attn_logit_softcapping", "final_logit_softcapping"}) settings.expect(key, 0, kNoSoftCaps);
  settings.expect("is_causal", true, kOnlyCausal);
  settings.expect("use_bidirectional_attention", false, kOnlyCausal);
  settings.expect("attention_chunk_size", nullptr, "Hexane does not run attention in chunks");
}

void ignore_bookkeeping(const Settings& settings) {
  // Keys of training, of how `transformers` runs the model, and of the tools that saved it.
  settings.ignore({"initializer_range", "attention_dropout", "pretraining_tp", "gradient_checkpointing", "id2label",
                   "label2id", "problem_type", "dtype", "torch_dtype", "attn_implementation", "return_dict",
                   "chunk_size_feed_forward", "is_decoder", "tokenizer_class", "is_llama_config",
                   "transformers.js_config"});
  settings.ignore({"resid_pdrop", "embd_pdrop", "cache_implementation", "init_method", "output_router_logits",
                   "router_aux_loss_coef", "num_experts_per_tok", "block_use_xavier_init", "conv_use_xavier_init",
                   "block_mlp_init_scale", "block_out_init_scale"});
  // Not every family reads these, and the tensors show which biases there are.
  settings.ignore({"attention_bias", "mlp_bias", "lm_head_bias", "use_sliding_window", "max_window_layers"});
  // Some makers' files repeat other keys under these names.
  settings.ignore({"block_dim", "block_norm_eps", "conv_dim", "conv_dim_out", "num_heads"});
  settings.ignore_at({{"block_use_swiglu", true},
                      {"use_pos_enc", true},
                      {"normalization_function", "rmsnorm"},
                      {"mlp_only_layers", json::array()},
                      {"full_attn_mod", 1},
                      {"interpolate_factor", 1}});
  // Mamba layers are refused by their type, and multi-token prediction (MTP) only drafts.
  for (const std::string& key : settings.unread()) {
    for (const char* start : {"_", "unsloth", "mamba_", "time_step_", "mtp_"}) {
      if (key.starts_with(start)) settings.ignore({key});
    }
  }
}

// A key that only some families have is read if its row has it, and refused by check_arithmetic otherwise.
class ConfigReader {
 public:
  explicit ConfigReader(const Settings& settings) : settings_(settings) {}

  StoredModel read() && {
    check_model_class(settings_, family_);
    check_weights(settings_);
    check_arithmetic(settings_, own_);
    ignore_bookkeeping(settings_);
    read_sizes();
    read_multipliers();
    read_layers();
    for (auto entry = own_.begin(); entry != own_.end(); ++entry) settings_.ignore({entry.key()});

    const auto biases = [&](const char* key) {
      return obeys(key) && settings_.flag(key) ? Presence::kAlways : Presence::kNever;
    };
    return {.config = config_,
            .attention_biases = biases("attention_bias"),
            .mlp_biases = biases("mlp_bias"),
            .conv_biases = biases("conv_bias"),
            .head = settings_.flag(either("tie_embedding", "tie_word_embeddings")) ? Presence::kOptional
                                                                                   : Presence::kAlways};
  }

 private:
  bool obeys(const char* key) const { return own_.contains(key); }

  // A family's own name for a key, if it has one and the file uses it.
  const char* either(const char* own, const char* usual) const {
    settings_.ignore({usual});
    return obeys(own) && settings_.has(own) ? own : usual;
  }

  void read_sizes() {
    config_.hidden_size = settings_.count("hidden_size", kMaxWidth);
    config_.intermediate_size = intermediate_size();
    config_.heads = settings_.count("num_attention_heads", kMaxHeads);
    config_.kv_heads = settings_.count("num_key_value_heads", kMaxHeads, config_.heads);
    config_.head_dim =
        checked_head_size(settings_.count("head_dim", kMaxHeadSize, config_.hidden_size / config_.heads));
    config_.vocab_size = settings_.count("vocab_size", kMaxVocabulary);
    config_.context = settings_.count("max_position_embeddings", kMaxContext, 32768);
    if (family_.other_mixer == Mixer::kShortConv) config_.conv_taps = settings_.count("conv_L_cache", kMaxTaps);
    settings_.expect("attn_output_gate", family_.gated_attention, "in this family, that cannot be changed");
    if (family_.other_mixer != Mixer::kGatedDelta) return;
    config_.conv_taps = settings_.count("linear_conv_kernel_dim", kMaxTaps);
    config_.delta = {
        settings_.count("linear_num_key_heads", kMaxHeads), settings_.count("linear_key_head_dim", kMaxHeadSize),
        settings_.count("linear_num_value_heads", kMaxHeads), settings_.count("linear_value_head_dim", kMaxHeadSize)};
  }

  // LFM2 gives the size of an ungated network of the same cost.
  int64_t intermediate_size() const {
    const char* key = either("block_ff_dim", either("shared_intermediate_size", "intermediate_size"));
    const int64_t given = settings_.count(key, kMaxWidth);
    if (!obeys("block_auto_adjust_ff_dim") || !settings_.flag("block_auto_adjust_ff_dim")) return given;
    const int64_t gated = 2 * given / 3;
    if (!settings_.has("block_ffn_dim_multiplier")) return gated;
    const int64_t unit = settings_.count("block_multiple_of", kMaxWidth);
    const double size = std::min<double>(settings_.positive("block_ffn_dim_multiplier") * gated, kMaxWidth);
    return (static_cast<int64_t>(size) + unit - 1) / unit * unit;
  }

  void read_multipliers() {
    config_.rms_norm_eps = settings_.positive(either("norm_eps", "rms_norm_eps"), 1e-6);
    const char* key = either("hidden_activation", "hidden_act");
    if (const std::string name = settings_.text(key, "silu"); name == "gelu_pytorch_tanh" || name == "gelu_new") {
      config_.activation = TransformerConfig::Activation::kGeluTanh;
    } else if (name != "silu" && name != "swish") {
      settings_.refuse(key, "Hexane's decoder has silu and gelu_pytorch_tanh");
    }
    config_.embedding_multiplier =
        family_.scales_embedding ? std::sqrt(config_.hidden_size) : settings_.multiplier("embedding_multiplier");
    config_.residual_multiplier = settings_.multiplier("residual_multiplier");
    config_.logits_scaling = settings_.multiplier("logits_scaling");
    if (obeys("attention_multiplier")) config_.attention_multiplier = settings_.multiplier("attention_multiplier");
    if (obeys("query_pre_attn_scalar"))
      config_.attention_multiplier = 1 / std::sqrt(settings_.multiplier("query_pre_attn_scalar"));
  }

  // 0 if there is none. Qwen's files give one whether or not any layer uses it.
  int64_t window() const {
    const int64_t given = settings_.count("sliding_window", kMaxContext, 0);
    if (obeys("sliding_window"))
      return obeys("use_sliding_window") && !settings_.flag("use_sliding_window") ? 0 : given;
    if (given > 0 && given < config_.context) settings_.refuse("sliding_window", "this family has no sliding window");
    return 0;
  }

  bool has_rope(int64_t number, int64_t count) const {
    if (obeys("position_embedding_type")) return settings_["position_embedding_type"] == "rope";
    if (!obeys("no_rope_layers")) return true;
    if (settings_.has("no_rope_layers")) return settings_.numbers("no_rope_layers", count)[number] != 0;
    return !ends_period("no_rope_layer_interval", number);
  }

  bool ends_period(const char* key, int64_t number) const {
    return (number + 1) % settings_.count(key, kMaxContext) == 0;
  }

  // Where the file has no layer_types, each family has its own rule for the layers that attend to the whole text.
  std::string usual_type(int64_t number, int64_t count) const {
    const char* other = "sliding_attention";
    bool is_full = window() == 0;
    if (obeys("max_window_layers")) is_full |= number < settings_.real("max_window_layers", 0);
    if (obeys("sliding_window_pattern")) is_full |= ends_period("sliding_window_pattern", number);
    if (obeys("no_rope_layers")) is_full |= has_rope(number, count);
    if (obeys("full_attention_interval")) {
      other = "linear_attention";
      is_full = ends_period("full_attention_interval", number);
    }
    if (obeys("full_attn_idxs") && settings_.has("full_attn_idxs")) {
      other = "conv";
      const size_t size = std::min<size_t>(settings_["full_attn_idxs"].size(), count);
      is_full = std::ranges::count(settings_.numbers("full_attn_idxs", size), number) > 0;
    }
    return is_full ? "full_attention" : other;
  }

  json layer_types(int64_t count) const {
    json types = settings_["layer_types"];
    for (const json& type : types) {
      if (type == "mamba" || (type == "linear_attention" && family_.other_mixer != Mixer::kGatedDelta))
        settings_.refuse("layer_types", kNoMamba);
    }
    for (int64_t number = 0; !settings_.has("layer_types") && number < count; ++number)
      types.push_back(usual_type(number, count));
    if (!types.is_array() || std::ssize(types) != count)
      settings_.refuse("layer_types", formatted("it must list the types of {}", plural(count, "layer")));
    return types;
  }

  void read_layers() {
    const int64_t count = settings_.count("num_hidden_layers", kMaxLayers);
    const Rope full = rope_of(settings_, false, config_), sliding = rope_of(settings_, true, config_);
    const int64_t positions = window();
    for (const json& type : layer_types(count)) {
      LayerConfig layer{family_.other_mixer};
      if (type == "sliding_attention") {
        if (positions == 0) settings_.refuse("layer_types", "the model has no sliding window in use");
        layer = {Mixer::kAttention, positions, sliding};
      } else if (type == "full_attention" || type == "attention") {
        layer = {Mixer::kAttention, 0, full};
      } else if (type != "linear_attention" && (type != "conv" || layer.mixer != Mixer::kShortConv)) {
        settings_.refuse("layer_types", formatted("this family has no layer of the type {}", printable(type.dump())));
      }
      if (!has_rope(std::ssize(config_.layers), count)) layer.rope = {};
      config_.layers.push_back(layer);
    }
  }

  const Settings& settings_;
  const Family& family_ = find_family(settings_.text("model_type"));
  const json own_ = defaults_of(family_);
  TransformerConfig config_{.family = &family_};
};

}  // namespace

json language_config(json file) {
  const std::string type = Settings(file).text("model_type");
  const auto inner = std::ranges::find(families(), type, &Family::container);
  if (file.contains("text_config") && file["text_config"].is_object()) {
    json text = file["text_config"];
    refuse_experts(Settings(text));
    if (inner != families().end()) {
      // The other keys of the whole are about its pictures.
      for (const char* key : {"architectures", "auto_map", "quantization_config", "transformers_weights"}) {
        if (file.contains(key)) text[key] = file[key];
      }
      // The whole may tie the head by default. One that is in the files is used in any case.
      if (file["tie_word_embeddings"] != false) text["tie_word_embeddings"] = true;
      text.emplace("model_type", inner->name);
      file = std::move(text);
    }
  }
  const Settings settings(file);
  refuse_experts(settings);
  json complete = defaults_of(find_family(settings.text("model_type")));
  // For these, null means that there is none.
  const std::set<std::string> nullable{"sliding_window", "num_key_value_heads", "block_ffn_dim_multiplier"};
  for (auto entry = file.begin(); entry != file.end(); ++entry) {
    if (!entry->is_null() || nullable.contains(entry.key())) complete[entry.key()] = std::move(*entry);
  }
  return complete;
}

StoredModel model_of_config(const Settings& settings) { return ConfigReader(settings).read(); }

}  // namespace hexane
