#include "runtime/base/cache.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "runtime/base/error.h"
#include "runtime/base/library.h"
#include "runtime/base/native.h"

namespace hexane {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHashDigits = 16;
constexpr std::string_view kKeyExtension = ".hexane-key";

std::string name_of(uint64_t hash, std::string_view extension) { return formatted("{:016x}{}", hash, extension); }

bool is_named_as_ours(const Path& file) {
  const std::string stem = text_of(file.stem());
  return (file.extension() == ".bin" || file.extension() == kKeyExtension) && stem.size() == kHashDigits &&
         stem.find_first_not_of("0123456789abcdef") == stem.npos;
}

// The folder is the user's to choose, and other programs name their files by hashes too.
bool is_ours(const Path& file) try {
  return file.extension() == kKeyExtension || file.filename() == name_of(hash_of_file(file), ".bin");
} catch (const Error&) {
  return false;  // another process has removed it
}

Path default_folder() {
  if (const auto chosen = environment("HEXANE_CACHE_DIR")) return path_of(*chosen);
  if (const auto home = native::cache_home()) return *home / "hexane/compiled";
  fail("there is no folder for the cache; name one with HEXANE_CACHE_DIR");
}

uint64_t limit_bytes() {
  const std::string text = environment("HEXANE_CACHE_MB").value_or("8192");
  const std::optional megabytes = whole_number<uint32_t>(text);
  if (!megabytes) {
    fail(Code::kUsage, "HEXANE_CACHE_MB is '{}'; it must be a whole number of megabytes", text);
  }
  return uint64_t{*megabytes} << 20;
}

// Marks the file as used. Another process may remove it at any moment.
std::optional<MappedFile> open_if_present(const Path& path) try {
  std::error_code read_only;
  fs::last_write_time(path, fs::file_time_type::clock::now(), read_only);
  return MappedFile(path);
} catch (const std::exception&) {
  return std::nullopt;
}

void write_entry(const Path& path, std::span<const Bytes> pieces) {
  within(formatted("the cache cannot be written; name another folder with {} or HEXANE_CACHE_DIR",
                   option_text("cache_dir")),
         [&] {
           fs::create_directories(path.parent_path());
           write_file(path, pieces);
         });
}

}  // namespace

Cache::Cache(const Path& folder)
    : folder_(fs::absolute(folder.empty() ? default_folder() : folder)), limit_(limit_bytes()) {}

std::string Cache::file_name(Bytes contents) { return name_of(hash(contents), ".bin"); }

Path Cache::file_with(Bytes contents) const {
  Path path = folder_ / file_name(contents);
  std::optional<MappedFile> existing = open_if_present(path);
  if (existing && existing->text() == as_text(contents)) return path;
  existing.reset();  // Windows cannot replace a mapped file
  write_entry(path, {&contents, 1});
  return path;
}

// A key's file is the hashes of its values, their own hash, and the key in full.
void Cache::put(std::string_view key, std::span<const Bytes> values) const {
  std::vector<uint64_t> hashes;
  for (const Bytes value : values) {
    file_with(value);
    hashes.push_back(hash(value));
  }
  hashes.push_back(hash(bytes_of(hashes)));
  write_entry(folder_ / name_of(hash(bytes_of(key)), kKeyExtension), std::array{bytes_of(hashes), bytes_of(key)});
  trim();
}

std::optional<std::vector<MappedFile>> Cache::get(std::string_view key) const {
  const std::optional<MappedFile> entry = open_if_present(folder_ / name_of(hash(bytes_of(key)), kKeyExtension));
  if (!entry || !entry->text().ends_with(key) || entry->text().size() < key.size() + sizeof(uint64_t))
    return std::nullopt;
  std::vector<uint64_t> hashes((entry->text().size() - key.size()) / sizeof(uint64_t));
  std::memcpy(hashes.data(), entry->bytes().data(), bytes_of(hashes).size());
  const uint64_t checksum = hashes.back();
  hashes.pop_back();
  if (hash(bytes_of(hashes)) != checksum) return std::nullopt;

  std::vector<MappedFile> values;
  for (const uint64_t expected : hashes) {
    std::optional<MappedFile> value = open_if_present(folder_ / name_of(expected, ".bin"));
    if (!value || hash(value->bytes()) != expected) return std::nullopt;
    values.push_back(std::move(*value));
  }
  return values;
}

void Cache::trim() const {
  std::vector<std::tuple<fs::file_time_type, uint64_t, Path>> files;
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, gone)) {
    const uint64_t size = entry.file_size(gone);
    if (!gone && is_named_as_ours(entry.path())) files.emplace_back(entry.last_write_time(gone), size, entry.path());
  }
  std::ranges::sort(files, std::greater());
  uint64_t total = 0;
  for (const auto& [used, size, path] : files) {
    total += size;
    if (total > limit_ && is_ours(path)) fs::remove(path, gone);
  }
}

std::string file_identity(const Path& path) {
  return formatted("{} {} {}", text_of(fs::canonical(path)), fs::file_size(path),
                   static_cast<int64_t>(fs::last_write_time(path).time_since_epoch().count()));
}

}  // namespace hexane
