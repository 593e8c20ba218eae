#include "compiler/formats/llm/folder.h"

#include <cstring>
#include <numbers>
#include <set>

#include "compiler/formats/llm/settings.h"
#include "compiler/formats/llm/vocabulary.h"

namespace hexane {
namespace {

using nlohmann::json;
using Presence = StoredModel::Presence;

// The library copies, compares and prints by recursion, so depth needs a limit.
void check_nesting(std::string_view text) {
  constexpr int kMaxDepth = 32;
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      quoted = !quoted;
    } else if (!quoted) {
      depth += (text[i] == '[' || text[i] == '{') - (text[i] == ']' || text[i] == '}');
      if (depth > kMaxDepth) fail("its JSON is nested more than {} deep", kMaxDepth);
    }
  }
}

json parse_object(std::string_view text) {
  constexpr size_t kMaxBytes = 8 << 20;
  if (text.size() > kMaxBytes)
    fail("it has {} of JSON; the limit is {}", format_bytes(text.size()), format_bytes(kMaxBytes));
  check_nesting(text);
  try {
    json parsed = json::parse(text);
    if (!parsed.is_object()) fail("its JSON is not an object");
    return parsed;
  } catch (const json::exception& error) {
    const std::string_view reason = error.what();
    fail("its JSON is malformed: {}", printable(reason.substr(reason.find(' ') + 1)));
  }
}

std::vector<float> scaled_frequencies(const Settings& settings, const DecoderConfig& config) {
  // transformers 4 has the first, with the base beside it; transformers 5 has all in the second.
  const std::string key = settings["rope_scaling"].empty() ? "rope_parameters" : "rope_scaling";
  if (settings.has(key) && !settings[key].is_object()) settings.refuse(key, "it must be an object");
  const Settings rope(settings[key]);
  for (const json& value : settings[key]) {
    if (value.is_object()) settings.refuse(key, "Hexane has the same RoPE in every layer");
  }
  settings.expect("partial_rotary_factor", 1, kNoPartialRope);
  rope.expect("partial_rotary_factor", 1, kNoPartialRope);

  std::vector<float> frequencies =
      rope_frequencies(rope.positive("rope_theta", settings.positive("rope_theta", 10000)), config.head_size);
  const std::string kind_key = rope.has("rope_type") ? "rope_type" : "type";
  const std::string kind = rope.text(kind_key, "default");
  if (kind == "default") return frequencies;
  within(key, [&] {
    if (kind != "linear" && kind != "llama3") rope.refuse(kind_key, kRopeKinds);
    const double factor = rope.positive("factor");
    for (float& frequency : frequencies) {
      // llama3 spares what turned often within the first context, slows what turned little, and blends between.
      double spared = 0;
      if (kind == "llama3") {
        const double low = rope.positive("low_freq_factor"), high = rope.positive("high_freq_factor");
        if (high < low) rope.refuse("high_freq_factor", "it must not be less than low_freq_factor");
        const double turns = rope.count("original_max_position_embeddings", kMaxContext, config.context) *
                             double{frequency} / (2 * std::numbers::pi);
        spared = turns >= high ? 1 : turns <= low ? 0 : (turns - low) / (high - low);
      }
      frequency *= spared + (1 - spared) / factor;
    }
  });
  return frequencies;
}

void check_full_attention(const Settings& settings, const DecoderConfig& config) {
  for (const json& kind : settings["layer_types"]) {
    if (kind != "full_attention") settings.refuse("layer_types", kNoWindows);
  }
  // Qwen's files give a window whether or not any layer uses it.
  const bool in_use =
      config.family == "llama" || (settings.flag("use_sliding_window") && !settings.has("layer_types") &&
                                   settings["max_window_layers"] < config.layers);
  if (in_use && settings.count("sliding_window", kMaxContext, config.context) < config.context)
    settings.refuse("sliding_window", kNoWindows);
}

// The defaults are those of `transformers`.
StoredModel parse_config(std::string_view text) {
  const json values = parse_object(text);
  const Settings settings(values);
  DecoderConfig config{.family = settings.text("model_type")};
  check_family(config.family);
  settings.expect("quantization_config", nullptr, "use the float model that this was made from, or a GGUF file");
  for (const char* key : {"num_experts", "num_local_experts"}) settings.expect(key, 0, kNoExperts);
  if (settings["hidden_act"] != "swish") settings.expect("hidden_act", "silu", "Hexane's decoder has only silu");

  config.layers = settings.count("num_hidden_layers", kMaxLayers);
  config.width = settings.count("hidden_size", kMaxWidth);
  config.hidden = settings.count("intermediate_size", kMaxWidth);
  config.heads = settings.count("num_attention_heads", kMaxHeads);
  config.kv_heads = settings.count("num_key_value_heads", kMaxHeads, config.heads);
  config.head_size =
      settings.count("head_dim", kMaxHeadSize, config.family == "qwen3" ? 128 : config.width / config.heads);
  config.vocabulary = settings.count("vocab_size", kMaxVocabulary);
  config.context = settings.count("max_position_embeddings", kMaxContext, config.family == "llama" ? 2048 : 32768);
  config.epsilon = settings.positive("rms_norm_eps", 1e-6);
  config.frequencies = scaled_frequencies(settings, config);
  check_full_attention(settings, config);

  const auto presence = [](bool present) { return present ? Presence::kAlways : Presence::kNever; };
  return {.config = config,
          .attention_biases = presence(config.family != "qwen2" && settings.flag("attention_bias")),
          .mlp_biases = presence(config.family == "llama" && settings.flag("mlp_bias")),
          .head = settings.flag("tie_word_embeddings") ? Presence::kOptional : Presence::kAlways};
}

StoredModel read_config(const Path& folder) {
  const MappedFile file = map_model_file(folder / kConfigFile);
  StoredModel model = within(kConfigFile, [&] { return parse_config(file.text()); });
  model.files.push_back(file);
  return model;
}

std::vector<int64_t> sizes(const Settings& entry, const std::string& key) {
  if (!entry[key].is_array() || entry[key].size() > kMaxRank)
    entry.refuse(key, formatted("it must be a list of up to {} sizes", kMaxRank));
  std::vector<int64_t> numbers;
  for (const json& number : entry[key]) {
    if (!number.is_number_unsigned() || number.get<int64_t>() < 0) entry.refuse(key, "those are not all sizes");
    numbers.push_back(number.get<int64_t>());
  }
  return numbers;
}

StoredTensor parse_tensor(const Settings& entry, Bytes data) {
  const auto storage = std::ranges::find(all_storage(), entry.text("dtype"), &Storage::name);
  if (storage == all_storage().end() || storage->block != 1) entry.refuse("dtype", "Hexane reads F32, F16 and BF16");
  const std::vector<int64_t> ends = sizes(entry, "data_offsets");
  if (ends.size() != 2) entry.refuse("data_offsets", "it must be a start and an end");
  StoredTensor tensor = tensor_at(data, ends[0], *storage, sizes(entry, "shape"));
  if (ends[1] - ends[0] != std::ssize(tensor.bytes))
    entry.refuse("data_offsets", formatted("its shape and type take {} bytes", tensor.bytes.size()));
  return tensor;
}

void add_safetensors(StoredTensors& all, Bytes file) {
  uint64_t length = 0;
  if (file.size() < sizeof length) fail("it has only {}, so it is truncated", plural(file.size(), "byte"));
  std::memcpy(&length, file.data(), sizeof length);
  file = file.subspan(sizeof length);
  if (length > file.size())
    fail("its header claims {} bytes, but {} follow; it is truncated, or not safetensors", length, file.size());
  json header = parse_object(as_text(file.first(length)));
  header.erase("__metadata__");
  const Bytes data = file.subspan(length);

  StoredTensors tensors;
  uint64_t used = 0;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    const StoredTensor tensor =
        within("tensor " + printable(entry.key()), [&] { return parse_tensor(Settings(*entry), data); });
    used += tensor.bytes.size();
    tensors.emplace(entry.key(), tensor);
  }
  add_tensors(all, std::move(tensors));
  // The format allows no gaps, which is also how a name given twice or a wrong header length shows.
  if (used != data.size()) fail("its tensors take {} bytes, but it has {} of data; it is damaged", used, data.size());
}

// Some files hold what the configuration implies: RoPE's frequencies, or a copy of the embedding for a tied head.
void drop_copies(StoredModel& model) {
  std::erase_if(model.tensors, [](const auto& entry) { return entry.first.ends_with(".rotary_emb.inv_freq"); });
  const auto head = model.tensors.find("lm_head.weight"), embedding = model.tensors.find("model.embed_tokens.weight");
  if (model.head == Presence::kOptional && head != model.tensors.end() && embedding != model.tensors.end() &&
      as_text(head->second.bytes) == as_text(embedding->second.bytes)) {
    model.tensors.erase(head);
  }
}

}  // namespace

void check_config(const Path& folder) { read_config(folder); }

std::vector<std::string> shard_names(const Path& folder) {
  const MappedFile file = map_model_file(folder / kShardIndexFile);
  return within(kShardIndexFile, [&] {
    const json values = parse_object(file.text());
    const Settings index(values);
    if (!index["weight_map"].is_object() || index["weight_map"].empty())
      index.refuse("weight_map", "it must give each tensor's file");
    std::set<std::string> names;
    for (const json& value : index["weight_map"]) {
      if (!value.is_string()) index.refuse("weight_map", "it must give each tensor's file");
      // By name alone, since the hub's cache links each file to a place outside the folder.
      const auto& name = value.get_ref<const std::string&>();
      const Path path = Path(name).lexically_normal();
      if (name.find('\0') != name.npos || path.extension() != ".safetensors" || path.is_absolute() ||
          *path.begin() == "..") {
        fail("it names the shard '{}'; a shard must be a .safetensors file inside the model's folder", printable(name));
      }
      names.insert(path.string());
    }
    if (names.size() > kMaxShards) fail("it names {} shards; the limit is {}", names.size(), kMaxShards);
    return std::vector(names.begin(), names.end());
  });
}

std::unique_ptr<Checkpoint> open_folder(const Path& folder, const std::vector<std::string>& weight_files) {
  StoredModel model = read_config(folder);
  for (const std::string& name : weight_files) {
    if (!std::filesystem::exists(folder / name)) fail("its shard {} is missing; download it too", printable(name));
    const Bytes file = model.files.emplace_back(map_model_file(folder / name)).bytes();
    within(name, [&] { add_safetensors(model.tensors, file); });
  }
  drop_copies(model);

  const auto add_to_hash = [&](const char* name) {
    if (std::filesystem::exists(folder / name)) model.files.push_back(map_model_file(folder / name));
  };
  add_to_hash(kTokenizerFile);
  std::ranges::for_each(kOptionalFiles, add_to_hash);
  model.vocabulary = [folder] { return vocabulary_of_folder(folder); };
  return checkpoint_of(std::move(model));
}

}  // namespace hexane
