// Reads a model's folder: config.json, safetensors and a tokenizer.
#include <cstring>
#include <set>

#include "compiler/import/checkpoint/vocabulary.h"
#include "compiler/import/hf/hf.h"

namespace hexane {
namespace {

using nlohmann::json;
using Presence = StoredModel::Presence;

// The JSON library copies, compares and prints by recursion, so depth needs a limit.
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

// Also reads the sampling, which `transformers` takes from config.json only if there is no generation_config.json.
StoredModel read_config(const Path& folder) {
  const json file = read_object(folder, kConfigFile);
  const json values = within(kConfigFile, [&] { return language_config(file); });
  const Settings settings(values);
  StoredModel model = within(kConfigFile, [&] { return model_of_config(settings); });
  const auto read_sampling = [&](const Settings& source, const char* name) {
    model.config.sampling = within(name, [&] { return sampling_of_transformers(source); });
  };
  if (std::filesystem::exists(folder / kGenerationFile)) {
    const json generation_values = read_object(folder, kGenerationFile);
    const Settings generation(generation_values);
    read_sampling(generation, kGenerationFile);
    ignore_neutral_generation(generation, model.config.context);
    generation.note_unread(kGenerationFile);
  } else {
    read_sampling(settings, kConfigFile);
  }
  // `transformers` has no use for the rest, but another tool or a later version may.
  ignore_neutral_generation(settings, model.config.context);
  settings.note_unread(kConfigFile);
  model.files.push_back(map_model_file(folder / kConfigFile));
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

// Multi-token prediction (MTP) only drafts, and changes no result.
void keep_language_model(StoredTensors& tensors) {
  StoredTensors kept;
  bool has_tower = false;
  for (const auto& [name, tensor] : tensors) {
    const std::optional<std::string> own = in_language_model(name);
    has_tower |= !own;
    if (own && !own->starts_with("mtp.") && !kept.emplace(*own, tensor).second)
      fail("it has tensor {} twice", printable(*own));
  }
  if (has_tower) log::note("the model is multimodal, but its package takes only text");
  tensors = std::move(kept);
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

json read_object(const Path& folder, const char* name) {
  const MappedFile file = map_model_file(folder / name);
  return within(name, [&] { return parse_object(file.text()); });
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

std::optional<std::string> in_language_model(std::string_view name) {
  const auto without = [&](std::string_view prefix) {
    return name.substr(name.starts_with(prefix) ? prefix.size() : 0);
  };
  for (const char* tower : {"vision_tower.", "vision_model.", "visual.", "multi_modal_projector.", "audio_tower."}) {
    if (without("model.").starts_with(tower)) return std::nullopt;
  }
  const std::string_view inner = without("model.language_model.");
  return inner != name ? "model." + std::string(inner) : std::string(without("language_model."));
}

void check_config(const Path& folder) {
  const json values = read_object(folder, kConfigFile);
  within(kConfigFile, [&] { model_of_config(Settings(language_config(values))); });
}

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
      // Links are not resolved, since the hub's cache links each file to a place outside the folder.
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

Checkpoint open_folder(const Path& folder, const std::vector<std::string>& weight_files) {
  StoredModel model = read_config(folder);
  for (const std::string& name : weight_files) {
    if (!std::filesystem::exists(folder / name)) fail("its shard {} is missing; download it too", printable(name));
    const Bytes file = model.files.emplace_back(map_model_file(folder / name)).bytes();
    within(name, [&] { add_safetensors(model.tensors, file); });
  }
  keep_language_model(model.tensors);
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
