// The files that a device needs beside a package.
#pragma once

#include <map>
#include <optional>

#include "runtime/package/package.h"

namespace hexane::device {

// From each file's name there to its path here.
using Payload = std::map<std::string, Path>;

// Hexane's own build for a platform, such as linux-arm64: the library and the runner.
Payload runtime_files(const std::string& platform);

// The skels for the architectures from `oldest` on.
Payload skel_files(int oldest);

// Whether any target may need library_files.
bool may_need_libraries(const index::IndexT& index);

// The ONNX Runtime, plugin and Qualcomm libraries that these targets need on a chip of this architecture, or each on
// its own. It looks in and below the folders, then those of HEXANE_DEVICE_LIBRARIES and QNN_SDK_ROOT, and passes over
// other platforms' files.
Payload library_files(const std::string& platform, std::span<const index::TargetT* const> targets,
                      std::optional<int> arch, std::vector<Path> folders);

// Whether library_files ever gives a file this name, on Linux or Android.
bool is_library_file(std::string_view name);

}  // namespace hexane::device
