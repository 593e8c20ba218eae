// llama.cpp's format, versions 2 and 3: metadata, a table of tensors, and their data.
#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compiler/import/checkpoint/stored.h"

namespace hexane {

constexpr std::string_view kGgufMagic = "GGUF";

// Every part of a split model, given a name such as "x-00002-of-00003.gguf". Any other name stands alone.
std::vector<std::string> gguf_parts(const std::string& name);

// Whatever the file's family and tensors are.
nlohmann::json gguf_metadata(Bytes file);

// Adds the file's tensors, and returns its metadata.
nlohmann::json add_gguf(StoredTensors& all, Bytes file);

Checkpoint open_gguf(const Path& path);

}  // namespace hexane
