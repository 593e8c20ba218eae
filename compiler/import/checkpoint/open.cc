#include "compiler/import/checkpoint/open.h"

#include <set>

#include "compiler/import/checkpoint/vocabulary.h"
#include "compiler/import/gguf/gguf.h"
#include "compiler/import/hf/hf.h"
#include "compiler/import/lora/lora.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;

// Other tools' stores name a file by its hash, so the contents count too.
bool is_gguf(const Path& path) try {
  return lowercase(path.extension().string()) == ".gguf" || MappedFile(path).text().starts_with(kGgufMagic);
} catch (const Error&) {
  return false;
}

bool is_pickle(const Path& name) { return name.string().starts_with("pytorch_model") && name.extension() == ".bin"; }

Path folder_of(const Path& path) {
  return fs::is_directory(path) ? path : path.has_parent_path() ? path.parent_path() : ".";
}

Path find_files(const Path& name, Wanted wanted, const Progress& progress) {
  Path path = is_hub_name(name) ? fetch_from_hub(name, wanted, progress) : name;
  if (!fs::exists(path)) fail("there is no such file or folder");
  return path;
}

// The first part of the folder's GGUF file, if it has one.
std::optional<std::string> only_gguf(const Path& folder) {
  std::set<std::string> names;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const Path name = entry.path().filename();
    if (!name.string().starts_with('.') && !entry.is_directory() && lowercase(name.extension().string()) == ".gguf")
      names.insert(gguf_parts(name).front());
  }
  if (names.size() > 1) fail("it holds several GGUF files ({}); name one of them", join(names));
  return names.empty() ? std::nullopt : std::optional(*names.begin());
}

Checkpoint open_with_config(const Path& folder, const std::vector<std::string>& weights) {
  if (!fs::exists(folder / kConfigFile)) fail("there is no {} beside the weights; download it too", kConfigFile);
  return open_folder(folder, weights);
}

// Opens the one model in a folder that lacks the usual file names.
Checkpoint open_only_model(const Path& folder) {
  if (const std::optional<std::string> gguf = only_gguf(folder))
    return within(*gguf, [&] { return open_gguf(folder / *gguf); });
  std::set<std::string> safetensors;
  bool pickled = false;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const Path name = entry.path().filename();
    // macOS leaves a "._" file beside each file.
    if (name.string().starts_with('.') || entry.is_directory()) continue;
    if (name.extension() == ".safetensors" && name != kAdapterWeightsFile) safetensors.insert(name);
    pickled = pickled || is_pickle(name);
  }
  if (safetensors.size() == 1) return open_with_config(folder, {*safetensors.begin()});
  if (safetensors.size() > 1) fail("it holds several .safetensors files, but no {} that joins them", kShardIndexFile);
  if (pickled) {
    fail(
        "it has only pytorch_model.bin, a pickle, which Hexane does not read; load it with `transformers` and write "
        "safetensors with save_pretrained");
  }
  fail("it holds no language model: no {}, no {} and no GGUF file", kWeightsFile, kShardIndexFile);
}

Checkpoint open_path(const Path& path) {
  const bool is_folder = fs::is_directory(path);
  if (!is_folder && is_gguf(path)) return open_gguf(path);

  const Path folder = folder_of(path);
  const bool indexed = fs::exists(folder / kShardIndexFile);
  if (!is_folder && path.extension() == ".safetensors" && path.filename() != kAdapterWeightsFile) {
    const std::string name = path.filename();
    const std::vector<std::string> shards = indexed ? shard_names(folder) : std::vector<std::string>();
    return open_with_config(folder, std::ranges::count(shards, name) != 0 ? shards : std::vector{name});
  }
  if (fs::exists(folder / kWeightsFile)) return open_with_config(folder, {kWeightsFile});
  return indexed ? open_with_config(folder, shard_names(folder)) : open_only_model(folder);
}

// `transformers` applies an adapter that is beside the weights. A GGUF file there may have it merged already.
bool has_adapter_beside(const Path& model) {
  const Path folder = folder_of(model);
  const auto has = [&](const char* name) { return fs::exists(folder / name); };
  if (is_gguf(model) || !(has(kAdapterFile) || has(kAdapterWeightsFile) || has("adapter_model.bin"))) return false;
  if (has(kWeightsFile) || has(kShardIndexFile) ||
      (model.extension() == ".safetensors" && model.filename() != kAdapterWeightsFile))
    return true;
  const nlohmann::json values = has(kAdapterFile) ? read_object(folder, kAdapterFile) : nlohmann::json();
  fail("it holds an adapter, but no {} for it to change; give its base, {}, as the model, and this to --lora",
       kWeightsFile, printable(Settings(values).text("base_model_name_or_path", "the model that it was trained on")));
}

// A fine-tune that adds tokens, or has a chat format of its own, saves its tokenizer with its adapter.
void adopt_tokenizer(Checkpoint& checkpoint, const Path& folder) {
  if (!fs::exists(folder / kTokenizerFile)) {
    if (fs::exists(folder / "chat_template.jinja") || fs::exists(folder / "tokenizer_config.json"))
      log::note("the adapter has no {}, so the tokenizer and the chat template are the model's", kTokenizerFile);
    return;
  }
  log::note("the tokenizer is the adapter's");
  std::vector<uint8_t> own = vocabulary_of_folder(folder, checkpoint.vocabulary());
  checkpoint.vocabulary = [own] { return own; };
  checkpoint.hash = [before = checkpoint.hash, added = hash(own)] {
    return hash(bytes_of(std::vector{before(), added}));
  };
}

void merge_adapter(Checkpoint& checkpoint, Merger& merger, const Path& path) {
  const Path folder = folder_of(path);
  const bool is_peft = fs::exists(folder / kAdapterFile) || fs::exists(folder / kAdapterWeightsFile);
  if (is_gguf(path)) return merge_gguf_adapter(merger, path);
  if (const auto gguf = fs::is_directory(path) && !is_peft ? only_gguf(path) : std::nullopt)
    return merge_gguf_adapter(merger, path / *gguf);
  merge_peft_adapter(merger, folder, path.extension() == ".safetensors" ? path.filename() : kAdapterWeightsFile);
  adopt_tokenizer(checkpoint, folder);
}

}  // namespace

bool is_language_model(const Path& model) {
  std::error_code unreadable;
  const Path name = model.filename();
  return fs::is_directory(model, unreadable) || name == kConfigFile || name == kShardIndexFile ||
         name.extension() == ".safetensors" || is_pickle(name) || is_gguf(model) || is_hub_name(model);
}

Checkpoint open_checkpoint(const Path& model, std::span<const std::string> adapters, const Progress& progress) {
  // A mistake in an adapter's name shows before the model is downloaded.
  const std::vector paths = map_to_vector(adapters, [&](const std::string& name) {
    return within("the adapter " + name, [&] { return find_files(name, Wanted::kAdapter, progress); });
  });
  const Path path = within(model.string(), [&] { return find_files(model, Wanted::kModel, progress); });
  const bool is_beside = within(model.string(), [&] { return has_adapter_beside(path); });
  Checkpoint checkpoint = within(model.string(), [&] { return open_path(path); });

  Merger merger(checkpoint);
  const auto is_that_one = [&](const Path& other) {
    return !is_gguf(other) && fs::equivalent(folder_of(other), folder_of(path));
  };
  if (is_beside && std::ranges::none_of(paths, is_that_one)) {
    within(model.string(), [&] { merge_peft_adapter(merger, folder_of(path), kAdapterWeightsFile); });
    log::note("the adapter beside the weights is merged into them");
  }
  for (size_t i = 0; i < paths.size(); ++i)
    within("the adapter " + adapters[i], [&] { merge_adapter(checkpoint, merger, paths[i]); });
  return checkpoint;
}

std::vector<uint8_t> open_vocabulary(const Path& model, const Progress& progress) {
  return within(model.string(), [&] {
    Path path = find_files(model, Wanted::kTokenizer, progress);
    if (fs::is_directory(path) && !fs::exists(path / kTokenizerFile)) path /= only_gguf(path).value_or("");
    if (!is_gguf(path)) return vocabulary_of_folder(folder_of(path));
    const MappedFile file = map_model_file(path.parent_path() / gguf_parts(path.filename()).front());
    return vocabulary_of_gguf(gguf_metadata(file.bytes()));
  });
}

}  // namespace hexane
