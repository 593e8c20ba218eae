#pragma once

#include <functional>
#include <string_view>

#include "runtime/base/file.h"

namespace hexane {

// Shows each member of a zip archive that is wanted for its name and first few bytes. Returns whether it is an archive.
bool read_zip(Bytes file, const std::function<bool(std::string_view name, Bytes start)>& is_wanted,
              const std::function<void(std::string_view name, Bytes contents)>& visit,
              uint64_t max_bytes = uint64_t{4} << 30);

}  // namespace hexane
