// llama.cpp's format, versions 2 and 3: metadata, a table of tensors, and their data.
#pragma once

#include "compiler/models/checkpoint.h"

namespace hexane {

constexpr std::string_view kGgufMagic = "GGUF";

// Every part of a split model, given a name such as "x-00002-of-00003.gguf". Any other name stands alone.
std::vector<std::string> gguf_parts(const std::string& name);

Checkpoint open_gguf(const Path& path);

}  // namespace hexane
