// Files: reading, hashing, temporary files, and atomic writing.
#pragma once

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <list>
#include <memory>
#include <string>

#include "runtime/base/containers.h"

namespace hexane {

using Path = std::filesystem::path;

// From and to UTF-8. On Windows, a path's own conversions may go through the app's code page.
inline Path path_of(std::string_view text) { return std::u8string(text.begin(), text.end()); }
inline std::string text_of(const Path& path) { return std::string(as_text(bytes_of(path.u8string()))); }

uint64_t hash(Bytes bytes);

// A whole file, mapped read-only. Copies share the mapping. Later writes to the file show through, so use an OpenFile
// for a file that stays open for long.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);

  Bytes bytes() const { return {data_.get(), size_}; }
  std::string_view text() const { return as_text(bytes()); }

 private:
  std::shared_ptr<const uint8_t> data_;
  size_t size_ = 0;
};

// A file that is read by copying. It stays the same file if its name is given to another. Threads may share one.
class OpenFile {
 public:
  explicit OpenFile(const Path& path);

  // A file in memory: these pieces, one after another. Their bytes must outlive it.
  explicit OpenFile(std::vector<Bytes> pieces);

  // The size when the file was opened.
  uint64_t size() const { return size_; }

  // These fail if the file has become too short.
  void read(uint64_t offset, std::span<uint8_t> bytes) const;
  std::vector<uint8_t> read(uint64_t offset, size_t size) const;
  uint64_t hash(uint64_t offset, uint64_t size) const;

  // The first `size` bytes, or the whole file if it is shorter.
  std::string start(size_t size) const { return std::string(as_text(read(0, std::min<uint64_t>(size, size_)))); }

 private:
  std::shared_ptr<std::FILE> file_;
  std::vector<Bytes> pieces_;  // if there is no file
  uint64_t size_ = 0;
};

uint64_t hash_of_file(const Path& path);

// Removes whatever is at a path, when this object is destroyed or a signal ends the command. Make it before the file.
class Temporary {
 public:
  explicit Temporary(Path path);
  Temporary(const Temporary&) = delete;
  ~Temporary();

  const Path& path() const { return *entry_; }

  // Cancels the removal, and leaves path() empty.
  void keep();

  // For a command, not for the library: signal handlers belong to the whole process.
  static void remove_all_on_signals();

 private:
  std::list<Path>::iterator entry_;
};

// A new private folder, which is removed with its contents.
struct TemporaryFolder : Temporary {
  TemporaryFolder();
};

// Replaces each character that is unsafe in a file's name with '_'.
std::string safe_file_name(std::string name);

// What `path` names once its links are followed, whether or not that exists.
Path link_target(Path path);

// Fails if write_file could not create `path`. Call it before long work, to fail early.
void check_writable(const Path& path);

// Writes the pieces under a temporary name, then renames: `path` is always the old file or the new one, whole. The new
// one has the old one's mode, and a link stays a link. A path that the user chose goes through check_output first.
void write_file(const Path& path, std::span<const Bytes> pieces, const std::function<void()>& before_renaming = {});

}  // namespace hexane
