// What a command's output may replace: a file of its own kind that the command does not read.
#pragma once

#include "runtime/base/file.h"

namespace hexane {

struct FileKind {
  std::string_view name;            // "a package"
  std::string_view signature;       // that every such file starts with
  std::string_view extension = {};  // that only such files have, so that a damaged one can be replaced too
};

// Starts to record every MappedFile and Package as an input. For a command, not for the library: an app may well write
// a file that it read earlier.
void track_inputs();

// Records an input that is read in another way, or only later.
void record_input(const Path& path);

bool is_input(const Path& path);

// Fails if writing `path` would replace an input or a file of another kind. Call it before long work, for an early
// error, and again before writing, when all the inputs are known.
void check_output(const Path& path, const FileKind& kind);

// check_output, then write_file.
void write_output(const Path& path, const FileKind& kind, std::span<const Bytes> pieces);

}  // namespace hexane
