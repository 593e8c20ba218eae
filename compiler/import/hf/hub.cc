// Finds models by name, on the Hugging Face hub or in its cache.
#include <nlohmann/json.hpp>
#include <set>

#include "compiler/import/gguf/gguf.h"
#include "compiler/import/hf/downloader.h"
#include "compiler/import/hf/hf.h"
#include "runtime/base/error.h"
#include "runtime/base/library.h"
#include "runtime/base/log.h"
#include "runtime/base/native.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";

// Whether a name needs no escaping, either in a URL or as the name of a file.
bool is_plain(const Path& part) {
  const std::string text = lowercase(part.string());
  return !text.empty() && text[0] != '.' && text[0] != '-' &&
         text.find_first_not_of(formatted("{}0123456789._-", kLetters)) == text.npos;
}

bool is_there(const Path& path) {
  std::error_code unreadable;
  return fs::exists(path, unreadable);
}

// Fills a snapshot of the standard cache. The first file settles the commit, so that all files come from one.
class Download {
 public:
  Download(const std::string& repository, const Progress& progress) : downloader_(repository, progress) {}

  const Path& snapshot() const { return snapshot_; }

  // False if the hub has no such file.
  bool fetch(const std::string& name) {
    if (!std::ranges::all_of(Path(name), is_plain)) fail("'{}' is not a plain file name", printable(name));
    const std::optional<Path> path =
        downloader_.download(snapshot_.empty() ? "main" : snapshot_.filename(), name, /*is_patient=*/true);
    if (path && snapshot_.empty()) {
      snapshot_ = *path;
      for (auto depth = std::ranges::count(name, '/'); depth >= 0; --depth) snapshot_ = snapshot_.parent_path();
    }
    return path.has_value();
  }

  void require(const std::string& name, std::string_view remedy) {
    if (!fetch(name)) fail("there is no such path, and the hub has no {} under that name (404); {}", name, remedy);
  }

 private:
  Downloader downloader_;
  Path snapshot_;
};

std::set<std::string> optional_files(Wanted wanted) {
  std::set<std::string> names(kOptionalFiles.begin(), kOptionalFiles.end());
  if (wanted == Wanted::kAdapter) names.insert(kTokenizerFile);
  if (wanted == Wanted::kTokenizer) names.insert(kConfigFile);  // which may name end tokens
  return names;
}

// The weights come last: a model that cannot run costs little, and a snapshot that has them all is whole.
void download_folder(Download& download, Wanted wanted) {
  constexpr const char* kRemedy = "check the name, or for GGUF give OWNER/NAME/FILE.gguf";
  const char* first = wanted == Wanted::kModel     ? kConfigFile
                      : wanted == Wanted::kAdapter ? kAdapterFile
                                                   : kTokenizerFile;
  // An adapter's configuration is enough to say which model to give instead.
  if (wanted == Wanted::kModel && !download.fetch(first) && download.fetch(kAdapterFile)) return;
  if (download.snapshot().empty()) download.require(first, kRemedy);
  for (const std::string& name : optional_files(wanted)) download.fetch(name);
  if (wanted == Wanted::kTokenizer) return;
  if (wanted == Wanted::kModel) check_config(download.snapshot());
  if (is_there(download.snapshot() / kAdapterFile))
    download.require(kAdapterWeightsFile, "Hexane reads safetensors, not adapter_model.bin");
  if (wanted == Wanted::kAdapter) return;
  download.require(kTokenizerFile, "save the model's tokenizer with `transformers`, and give the folder");
  if (download.fetch(kWeightsFile)) return;
  if (!download.fetch(kShardIndexFile))
    fail("the hub has no {} for it; Hexane reads safetensors, not pytorch_model.bin", kWeightsFile);
  for (const std::string& name : shard_names(download.snapshot())) download.require(name, "its index names that shard");
}

// `file` is a GGUF file, or empty for the folder's model.
bool is_whole(const Path& snapshot, const Path& file, Wanted wanted) {
  const auto has = [&](const std::string& name) { return is_there(snapshot / name); };
  if (!file.empty()) return std::ranges::all_of(gguf_parts(file.string()), has);
  if (wanted == Wanted::kTokenizer) return has(kTokenizerFile);
  if (wanted == Wanted::kAdapter) return has(kAdapterFile) && has(kAdapterWeightsFile);
  return (!has(kAdapterFile) || has(kAdapterWeightsFile)) && has(kConfigFile) && has(kTokenizerFile) &&
         (has(kWeightsFile) || (has(kShardIndexFile) && std::ranges::all_of(shard_names(snapshot), has)));
}

// A complete snapshot: the main branch's if the cache says which that is, or else the newest.
std::optional<Path> whole_snapshot(const Path& repository, const Path& file, Wanted wanted) {
  if (is_there(repository / "refs/main")) {
    const Path snapshot = repository / "snapshots" / without_blanks(MappedFile(repository / "refs/main").text());
    return is_whole(snapshot, file, wanted) ? std::optional(snapshot) : std::nullopt;
  }
  std::optional<Path> newest;
  std::error_code none;
  for (const fs::directory_entry& entry : fs::directory_iterator(repository / "snapshots", none)) {
    if (is_whole(entry, file, wanted) && (!newest || entry.last_write_time() > fs::last_write_time(*newest)))
      newest = entry;
  }
  return newest;
}

Path standard_cache() {
  if (const auto chosen = environment("HF_HUB_CACHE")) return *chosen;
  if (const auto home = environment("HF_HOME")) return Path(*home) / "hub";
  return native::cache_home().value_or(Path()) / "huggingface/hub";
}

bool is_offline() {
  const std::string value = lowercase(environment("HF_HUB_OFFLINE").value_or(""));
  return value == "1" || value == "true" || value == "yes" || value == "on";
}

// The cache marks a file that the hub did not have, and newer caches keep a list of all of a commit's files.
bool is_known_to_lack(const Path& snapshot, const std::string& name) {
  const Path repository = snapshot.parent_path().parent_path();
  if (is_there(repository / ".no_exist" / snapshot.filename() / name)) return true;
  const Path list = repository / "trees" / (snapshot.filename() += ".json");
  if (!is_there(list)) return false;
  const auto tree = nlohmann::json::parse(MappedFile(list).text(), nullptr, false);
  return tree.contains("files") && tree["files"].contains(kConfigFile) && !tree["files"].contains(name);
}

// Fetches the optional files that a snapshot lacks, since another program may have cached only what it needed.
void complete(const std::string& repository, const Path& snapshot, Wanted wanted, const Progress& progress) {
  std::set<std::string> unknown = optional_files(wanted);
  std::erase_if(unknown,
                [&](const std::string& name) { return is_there(snapshot / name) || is_known_to_lack(snapshot, name); });
  if (unknown.empty()) return;
  try {
    if (is_offline()) fail("HF_HUB_OFFLINE is set");
    const Downloader downloader(repository, progress);
    for (; !unknown.empty(); unknown.erase(unknown.begin()))
      downloader.download(snapshot.filename(), *unknown.begin(), /*is_patient=*/false);
  } catch (const Error& error) {
    log::note("the cache has no {} for {}, and the result may differ if the hub has; it cannot be asked: {}",
              join(unknown, " or "), repository, error.what());
  }
}

}  // namespace

bool is_hub_name(const Path& model) {
  const auto parts = std::distance(model.begin(), model.end());
  if (parts < 2 || !std::ranges::all_of(model, is_plain) || is_there(*model.begin())) return false;
  if (parts > 2) return model.extension() == ".gguf";
  // "net.onnx" is a file, but "Qwen3-0.6B" and "Mistral-7B-v0.1" are not.
  const std::string extension = lowercase(model.extension().string());
  return extension.empty() || extension.find_first_not_of(kLetters, 1) != extension.npos;
}

Path fetch_from_hub(const Path& name, Wanted wanted, const Progress& progress) {
  const Path owner = *name.begin(), model = *std::next(name.begin());
  const Path file = name == owner / model ? Path() : name.lexically_relative(owner / model);
  const std::string repository = owner / model;
  const Path folder = standard_cache() / formatted("models--{}--{}", owner.string(), model.string());
  if (const auto snapshot = whole_snapshot(folder, file, wanted)) {
    if (file.empty()) complete(repository, *snapshot, wanted, progress);
    if (is_whole(*snapshot, file, wanted)) return *snapshot / file;  // unless that has brought an adapter to light
  }
  if (is_offline())
    fail("there is no such path, the cache lacks some or all of that model, and HF_HUB_OFFLINE forbids a download");

  Download download(repository, progress);
  log::note("downloading {} to {}", name.string(), folder.string());
  if (file.empty()) {
    download_folder(download, wanted);
  } else {
    for (const std::string& part : gguf_parts(file.string())) download.require(part, "check the name");
  }
  return download.snapshot() / file;
}

}  // namespace hexane
