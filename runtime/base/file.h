#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace hexane {

using Path = std::filesystem::path;
using Bytes = std::span<const uint8_t>;

template <typename Container>
Bytes bytes_of(const Container& values) {
  return {reinterpret_cast<const uint8_t*>(values.data()), values.size() * sizeof(*values.data())};
}

inline std::string_view as_text(Bytes bytes) { return {reinterpret_cast<const char*>(bytes.data()), bytes.size()}; }

// From and to UTF-8. On Windows, a path's own conversions may go through the app's code page.
inline Path path_of(std::string_view text) { return std::u8string(text.begin(), text.end()); }
inline std::string text_of(const Path& path) { return std::string(as_text(bytes_of(path.u8string()))); }

uint64_t hash(Bytes bytes);

// A whole file, read-only. Copies share the mapping.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);

  Bytes bytes() const { return {data_.get(), size_}; }
  std::string_view text() const { return as_text(bytes()); }

 private:
  std::shared_ptr<const uint8_t> data_;
  size_t size_ = 0;
};

// A new folder, removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const Path& path() const { return path_; }

 private:
  Path path_;
};

// Fails if write_file could not create `path`, so that long work need not end in that error.
void check_writable(const Path& path);

// Writes the pieces under a temporary name, then renames: `path` is always the old file or the new one, whole.
void write_file(const Path& path, std::span<const Bytes> pieces);

}  // namespace hexane
