#pragma once

#include <optional>

#include "runtime/base/error.h"
#include "runtime/base/file.h"

namespace hexane {

// A model on disk or in memory. A language model's checkpoint has only a path, which may be a name on the hub.
struct ModelFile {
  Path path;                        // with `bytes`, only a name for messages and for the package
  std::optional<Bytes> bytes = {};  // the caller keeps them alive

  // Calls `body` with the contents, which stay mapped only during the call, and names the model in any error.
  auto read(auto body) const {
    const std::optional<MappedFile> file = bytes ? std::nullopt : std::optional(MappedFile(path));
    return within(path.string(), [&] { return body(file ? file->bytes() : *bytes); });
  }
};

}  // namespace hexane
