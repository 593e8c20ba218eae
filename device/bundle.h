#pragma once

#include "device/manifest.h"

namespace hexane::device {

// `platform` is android, linux or windows, for arm64, or a build's full name. In a folder that holds a bundle already,
// it replaces that bundle's files, and leaves any others.
Manifest write_bundle(const Path& package, const std::string& platform, const Path& folder,
                      const std::vector<Path>& libraries);

}  // namespace hexane::device
