#pragma once

#include <functional>
#include <string_view>

#include "runtime/base/file.h"

namespace hexane {

// Visits the members that `is_wanted` picks by name and first bytes. Returns false if the file is not a zip archive.
bool read_zip(Bytes file, const std::function<bool(std::string_view name, Bytes start)>& is_wanted,
              const std::function<void(std::string_view name, Bytes contents)>& visit,
              uint64_t max_bytes = uint64_t{4} << 30);

}  // namespace hexane
