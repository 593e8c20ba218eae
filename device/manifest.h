// The hashes of a bundle's files, as `xxhsum -H3` writes them.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane::device {

constexpr const char* kManifestName = "manifest.txt";

// By paths within the bundle, with '/'.
using Manifest = std::map<std::string, uint64_t>;

std::string to_text(const Manifest& manifest);
Manifest parse_manifest(std::string_view text);

// The files of the folder's manifest that are missing or differ. None if it has no manifest.
std::vector<std::string> damaged_files(const Path& folder);

}  // namespace hexane::device
