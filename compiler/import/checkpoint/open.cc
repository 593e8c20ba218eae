#include "compiler/import/checkpoint/open.h"

#include <set>

#include "compiler/import/gguf/gguf.h"
#include "compiler/import/hf/hf.h"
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

Checkpoint open_with_config(const Path& folder, const std::vector<std::string>& weights) {
  if (!fs::exists(folder / kConfigFile)) fail("there is no {} beside the weights; download it too", kConfigFile);
  return open_folder(folder, weights);
}

// Opens the one model in a folder that lacks the usual file names.
Checkpoint open_only_model(const Path& folder) {
  std::set<std::string> safetensors, ggufs;
  bool pickled = false;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const Path name = entry.path().filename();
    // macOS leaves a "._" file beside each file.
    if (name.string().starts_with('.') || entry.is_directory()) continue;
    if (name.extension() == ".safetensors") safetensors.insert(name);
    if (lowercase(name.extension().string()) == ".gguf") ggufs.insert(gguf_parts(name).front());
    pickled = pickled || is_pickle(name);
  }
  if (ggufs.size() == 1) return within(*ggufs.begin(), [&] { return open_gguf(folder / *ggufs.begin()); });
  if (ggufs.size() > 1) fail("it holds several GGUF files ({}); name one of them", join(ggufs));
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
  if (!fs::exists(path)) fail("there is no such file or folder");
  const bool is_folder = fs::is_directory(path);
  if (!is_folder && is_gguf(path)) return open_gguf(path);

  const Path folder = is_folder ? path : path.has_parent_path() ? path.parent_path() : ".";
  const bool indexed = fs::exists(folder / kShardIndexFile);
  if (!is_folder && path.extension() == ".safetensors") {
    const std::string name = path.filename();
    const std::vector<std::string> shards = indexed ? shard_names(folder) : std::vector<std::string>();
    return open_with_config(folder, std::ranges::count(shards, name) != 0 ? shards : std::vector{name});
  }
  if (fs::exists(folder / kWeightsFile)) return open_with_config(folder, {kWeightsFile});
  return indexed ? open_with_config(folder, shard_names(folder)) : open_only_model(folder);
}

}  // namespace

bool is_language_model(const Path& model) {
  std::error_code unreadable;
  const Path name = model.filename();
  return fs::is_directory(model, unreadable) || name == kConfigFile || name == kShardIndexFile ||
         name.extension() == ".safetensors" || is_pickle(name) || is_gguf(model) || is_hub_name(model);
}

Checkpoint open_checkpoint(const Path& model, const Progress& progress) {
  return within(model.string(),
                [&] { return open_path(is_hub_name(model) ? fetch_from_hub(model, progress) : model); });
}

}  // namespace hexane
