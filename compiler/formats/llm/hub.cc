#include "compiler/formats/llm/hub.h"

#include <curl/curl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>

#include "compiler/formats/llm/folder.h"
#include "compiler/formats/llm/gguf.h"
#include "compiler/formats/llm/stored.h"
#include "runtime/base/error.h"
#include "runtime/base/library.h"
#include "runtime/base/log.h"
#include "runtime/base/native.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz";

// Safe as it stands, both in a URL and as the name of a file.
bool is_plain(const Path& part) {
  const std::string text = lowercase(part.string());
  return !text.empty() && text[0] != '.' && text[0] != '-' &&
         text.find_first_not_of(formatted("{}0123456789._-", kLetters)) == text.npos;
}

bool is_there(const Path& path) {
  std::error_code unreadable;
  return fs::exists(path, unreadable);
}

std::string trimmed(std::string_view text) {
  const size_t start = text.find_first_not_of(" \t\r\n");
  return start == text.npos ? "" : std::string(text.substr(start, text.find_last_not_of(" \t\r\n") + 1 - start));
}

// Loaded only for a download: with the libraries that it needs in turn, it would slow the start of every command.
struct Curl {
  Library library{"libcurl.so.4"};
  decltype(curl_easy_init)* init = library.get<decltype(curl_easy_init)>("curl_easy_init");
  decltype(curl_easy_setopt)* set = library.get<decltype(curl_easy_setopt)>("curl_easy_setopt");
  decltype(curl_easy_perform)* perform = library.get<decltype(curl_easy_perform)>("curl_easy_perform");
  decltype(curl_easy_getinfo)* get = library.get<decltype(curl_easy_getinfo)>("curl_easy_getinfo");
  decltype(curl_easy_cleanup)* cleanup = library.get<decltype(curl_easy_cleanup)>("curl_easy_cleanup");
};

// One file on its way. It is removed unless it is kept.
class Arrival {
 public:
  Arrival(const Path& folder, std::string activity, const Progress& progress)
      : path_(folder / formatted(".hexane-{:08x}.tmp", std::random_device()())),
        activity_(std::move(activity)),
        progress_(progress) {
    within("the cache cannot be written; name another folder with HEXANE_CACHE_DIR", [&] {
      fs::create_directories(folder);
      file_ = std::fopen(path_.c_str(), "wbx");
      if (file_ == nullptr) fail_to_write();
    });
  }
  Arrival(const Arrival&) = delete;
  ~Arrival() {
    std::fclose(file_);
    std::remove(path_.c_str());
  }

  void add(std::string_view bytes, int64_t total) {
    if (std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) fail_to_write();
    const size_t before = size_ >> 20;
    size_ += bytes.size();
    if (progress_ && total > 0 && size_ >> 20 != before) progress_(activity_, size_ >> 20, total >> 20);
  }

  void keep_as(const Path& path) {
    if (std::fflush(file_) != 0 || fsync(fileno(file_)) != 0) fail_to_write();
    fs::create_directories(path.parent_path());
    fs::rename(path_, path);
  }

 private:
  [[noreturn]] void fail_to_write() const { fail("cannot write {}: {}", path_.string(), std::strerror(errno)); }

  Path path_;
  std::string activity_;
  const Progress& progress_;
  std::FILE* file_ = nullptr;
  size_t size_ = 0;
};

struct Response {
  long status = 0;
  std::string commit = {};
  std::string redirect = {};
};

// One request. Only a success's body goes to `arrival`.
Response request(const std::string& url, const std::optional<std::string>& token, Arrival& arrival) {
  static const Curl curl = within("downloading a model takes libcurl", [] { return Curl(); });
  struct State {
    std::unique_ptr<CURL, void (*)(CURL*)> handle;
    Arrival& arrival;
    Response response = {};
    std::exception_ptr error = {};
  } state{{curl.init(), curl.cleanup}, arrival};
  CURL* handle = state.handle.get();
  if (handle == nullptr) fail("libcurl did not start");

  const curl_write_callback on_header = [](char* data, size_t, size_t size, void* context) {
    constexpr std::string_view kCommit = "x-repo-commit:";
    const std::string line = lowercase({data, size});
    if (line.starts_with(kCommit)) static_cast<State*>(context)->response.commit = trimmed(line.substr(kCommit.size()));
    return size;
  };
  const curl_write_callback on_body = [](char* data, size_t, size_t size, void* context) -> size_t {
    State& own = *static_cast<State*>(context);
    curl_off_t total = 0;
    curl.get(own.handle.get(), CURLINFO_RESPONSE_CODE, &own.response.status);
    curl.get(own.handle.get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &total);
    try {
      if (own.response.status == 200) own.arrival.add({data, size}, total);
      return size;
    } catch (...) {
      own.error = std::current_exception();
      return 0;
    }
  };
  std::string authorisation = "Authorization: Bearer " + token.value_or("");
  curl_slist headers{authorisation.data(), nullptr};
  char reason[CURL_ERROR_SIZE] = "";
  curl.set(handle, CURLOPT_URL, url.c_str());
  curl.set(handle, CURLOPT_USERAGENT, "hexane");
  if (token) curl.set(handle, CURLOPT_HTTPHEADER, &headers);
  if (const auto bundle = environment("CURL_CA_BUNDLE")) curl.set(handle, CURLOPT_CAINFO, bundle->c_str());
  curl.set(handle, CURLOPT_CONNECTTIMEOUT, 20L);
  curl.set(handle, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl.set(handle, CURLOPT_LOW_SPEED_TIME, 120L);
  curl.set(handle, CURLOPT_ERRORBUFFER, reason);
  curl.set(handle, CURLOPT_HEADERFUNCTION, on_header);
  curl.set(handle, CURLOPT_HEADERDATA, &state);
  curl.set(handle, CURLOPT_WRITEFUNCTION, on_body);
  curl.set(handle, CURLOPT_WRITEDATA, &state);

  const CURLcode result = curl.perform(handle);
  const char* redirect = nullptr;
  curl.get(handle, CURLINFO_RESPONSE_CODE, &state.response.status);
  curl.get(handle, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) state.response.redirect = redirect;
  // Now, while all that it points to is still there.
  state.handle.reset();
  if (state.error) std::rethrow_exception(state.error);
  if (result != CURLE_OK)
    fail("{}; check the network and HF_ENDPOINT, or give the model's folder", reason[0] ? reason : "libcurl failed");
  return state.response;
}

// Fills a snapshot, laid out as in the hub's own cache, with files that are all of one commit.
class Download {
 public:
  Download(std::string repository, Path folder, const Progress& progress)
      : repository_(std::move(repository)), folder_(std::move(folder)), progress_(progress) {
    while (endpoint_.ends_with('/')) endpoint_.pop_back();
    if (!endpoint_.starts_with("https://") && !endpoint_.starts_with("http://"))
      fail(Code::kUsage, "HF_ENDPOINT is '{}'; it must start with https:// or http://", endpoint_);
    if (const auto token = environment("HF_TOKEN")) token_ = trimmed(*token);
    if (token_ && token_->find_first_of("\r\n") != token_->npos) fail(Code::kUsage, "HF_TOKEN must be one line");
    remove_leftovers();
  }

  Path snapshot() const { return folder_ / "snapshots" / commit_.value_or("main"); }

  // False if the hub has no such file.
  bool fetch(const std::string& name) {
    if (!std::ranges::all_of(Path(name), is_plain)) fail("'{}' is not a plain file name", printable(name));
    if (commit_ && is_there(snapshot() / name)) return true;
    Arrival arrival(folder_, formatted("downloading {} (MB)", name), progress_);
    const long status = within("cannot download " + name, [&] { return follow(name, arrival); });
    if (status == 404) return false;
    // The hub does not let on to strangers whether a private model exists.
    if (status == 401) {
      fail("there is no such path, and {} answers 401: the name is wrong, or the model is private or gated and {}",
           endpoint_, token_ ? "HF_TOKEN is not valid" : "needs HF_TOKEN");
    }
    if (status == 403)
      fail("{} refuses {} (403); accept the model's terms there, and set HF_TOKEN to your token", endpoint_, name);
    if (status != 200) fail("{} answers {} for {}; try again later", endpoint_, status, name);
    arrival.keep_as(snapshot() / name);
    return true;
  }

  void require(const std::string& name, std::string_view remedy) {
    if (!fetch(name))
      fail("there is no such path, and {} has no {} under that name (404); {}", endpoint_, name, remedy);
  }

 private:
  // Redirects are followed here, so that whatever libcurl's version, the token goes only to the endpoint.
  long follow(const std::string& name, Arrival& arrival) {
    constexpr int kMaxRedirects = 10;
    std::string url = formatted("{}/{}/resolve/{}/{}", endpoint_, repository_, commit_.value_or("main"), name);
    for (int hop = 0; hop <= kMaxRedirects; ++hop) {
      const Response response = request(url, url.starts_with(endpoint_ + "/") ? token_ : std::nullopt, arrival);
      if (!commit_ && is_plain(response.commit)) commit_ = response.commit;
      if (response.redirect.empty()) {
        if (!commit_) commit_ = "main";
        return response.status;
      }
      if (!response.redirect.starts_with("https://") &&
          !(response.redirect.starts_with("http://") && url.starts_with("http://"))) {
        fail("the hub redirects to {}, which is not HTTPS", printable(response.redirect));
      }
      url = response.redirect;
    }
    fail("the hub redirects more than {} times", kMaxRedirects);
  }

  // An interrupted command leaves its temporary file. A running one writes to it every few minutes at least.
  void remove_leftovers() const {
    std::error_code gone;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder_, gone)) {
      const auto stale = fs::file_time_type::clock::now() - std::chrono::hours(1);
      if (entry.path().extension() == ".tmp" && entry.last_write_time(gone) < stale) fs::remove(entry.path(), gone);
    }
  }

  std::string endpoint_ = environment("HF_ENDPOINT").value_or("https://huggingface.co");
  std::optional<std::string> token_;
  std::string repository_;
  Path folder_;
  const Progress& progress_;
  std::optional<std::string> commit_;
};

// The weights come last: a model that cannot run costs little, and a snapshot that has them all is whole.
void download_folder(Download& download) {
  download.require(kConfigFile, "check the name, or for GGUF give OWNER/NAME/FILE.gguf");
  check_config(download.snapshot());
  download.require(kTokenizerFile, "save the model's tokenizer with `transformers`, and give the folder");
  for (const char* name : kOptionalFiles) download.fetch(name);
  if (download.fetch(kWeightsFile)) return;
  if (!download.fetch(kShardIndexFile))
    fail("the hub has no {} for it; Hexane reads safetensors, not pytorch_model.bin", kWeightsFile);
  for (const std::string& name : shard_names(download.snapshot())) download.require(name, "its index names that shard");
}

// `file` is a GGUF file, or empty for the folder's model.
bool is_whole(const Path& snapshot, const Path& file) {
  const auto has = [&](const std::string& name) { return is_there(snapshot / name); };
  if (!file.empty()) return std::ranges::all_of(gguf_parts(file.string()), has);
  return has(kConfigFile) && has(kTokenizerFile) &&
         (has(kWeightsFile) || (has(kShardIndexFile) && std::ranges::all_of(shard_names(snapshot), has)));
}

// The main branch's if the cache says which that is, else the newest.
std::optional<Path> whole_snapshot(const Path& repository, const Path& file) {
  if (is_there(repository / "refs/main")) {
    const Path snapshot = repository / "snapshots" / trimmed(MappedFile(repository / "refs/main").text());
    return is_whole(snapshot, file) ? std::optional(snapshot) : std::nullopt;
  }
  std::optional<Path> newest;
  std::error_code none;
  for (const fs::directory_entry& entry : fs::directory_iterator(repository / "snapshots", none)) {
    if (is_whole(entry, file) && (!newest || entry.last_write_time() > fs::last_write_time(*newest))) newest = entry;
  }
  return newest;
}

Path user_cache() { return native::cache_home().value_or(Path()); }

Path standard_cache() {
  if (const auto chosen = environment("HF_HUB_CACHE")) return *chosen;
  if (const auto home = environment("HF_HOME")) return Path(*home) / "hub";
  return user_cache() / "huggingface/hub";
}

Path own_cache() {
  if (const auto chosen = environment("HEXANE_CACHE_DIR")) return Path(*chosen) / "hub";
  if (user_cache().empty()) fail("there is no folder for the cache; name one with HEXANE_CACHE_DIR");
  return user_cache() / "hexane/hub";
}

bool is_offline() {
  const std::string value = lowercase(environment("HF_HUB_OFFLINE").value_or(""));
  return value == "1" || value == "true" || value == "yes" || value == "on";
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

Path fetch_from_hub(const Path& name, const Progress& progress) {
  const Path owner = *name.begin(), model = *std::next(name.begin());
  const Path file = name == owner / model ? Path() : name.lexically_relative(owner / model);
  const std::string folder = formatted("models--{}--{}", owner.string(), model.string());
  if (const auto snapshot = whole_snapshot(standard_cache() / folder, file)) return *snapshot / file;
  if (const auto snapshot = whole_snapshot(own_cache() / folder, file)) return *snapshot / file;
  if (is_offline())
    fail("there is no such path, no cache has all of that model, and HF_HUB_OFFLINE forbids a download");

  Download download((owner / model).string(), own_cache() / folder, progress);
  log::note("downloading {} to {}", name.string(), (own_cache() / folder).string());
  if (file.empty()) {
    download_folder(download);
  } else {
    for (const std::string& part : gguf_parts(file.string())) download.require(part, "check the name");
  }
  return download.snapshot() / file;
}

}  // namespace hexane
