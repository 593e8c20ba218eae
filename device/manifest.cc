#include "device/manifest.h"

#include <algorithm>
#include <charconv>

#include "runtime/base/error.h"

namespace hexane::device {

std::string to_text(const Manifest& manifest) {
  return join(manifest, "", [](const auto& file) { return formatted("XXH3_{:016x}  {}\n", file.second, file.first); });
}

Manifest parse_manifest(std::string_view text) {
  constexpr size_t kHashAt = 5;
  constexpr size_t kHashEnd = kHashAt + 16;
  Manifest manifest;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.empty()) continue;
    uint64_t value = 0;
    const bool has_hash = line.size() > kHashEnd + 2 && line.starts_with("XXH3_") &&
                          std::from_chars(&line[kHashAt], &line[kHashEnd], value, 16).ptr == &line[kHashEnd];
    const Path name(has_hash ? line.substr(kHashEnd + 2) : "");
    if (!has_hash || name.has_root_path() || std::ranges::count(name, Path("..")) > 0)
      fail("{} is damaged, or is not a bundle's; make or copy the bundle again, into another folder", kManifestName);
    manifest[std::string(line.substr(kHashEnd + 2))] = value;
  }
  return manifest;
}

std::vector<std::string> damaged_files(const Path& folder) {
  std::vector<std::string> damaged;
  if (!std::filesystem::exists(folder / kManifestName)) return damaged;
  for (const auto& [name, expected] : parse_manifest(MappedFile(folder / kManifestName).text())) {
    if (name == "hexane.cat") continue;  // it may be signed after bundling, and Windows checks it
    if (!std::filesystem::is_regular_file(folder / path_of(name)) || hash_of_file(folder / path_of(name)) != expected)
      damaged.push_back(name);
  }
  return damaged;
}

}  // namespace hexane::device
