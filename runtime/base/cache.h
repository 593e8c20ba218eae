// A folder of files named by the hash of their contents, so a stale or damaged one is never mistaken for the right one.
// Processes may share it: files appear whole or not at all, and whatever is missing is simply made again.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

class Cache {
 public:
  // By default HEXANE_CACHE_DIR, or the user's cache folder. HEXANE_CACHE_MB limits its size.
  explicit Cache(const Path& folder = {});

  static std::string file_name(Bytes contents);

  // A file that holds these bytes. It stays until the next `trim`, at least.
  Path file_with(Bytes contents) const;

  // The key must spell out everything that the values depend on.
  void put(std::string_view key, std::span<const Bytes> values) const;
  std::optional<std::vector<MappedFile>> get(std::string_view key) const;

  // Evicts the least recently used files, until the rest are within the limit.
  void trim() const;

 private:
  Path folder_;
  uint64_t limit_;
};

// A file's path, size and time, for a cache key: it changes when the file does, and needs no reading.
std::string file_identity(const Path& path);

}  // namespace hexane
