// Turns other tools' descriptions of a tokenizer and chat format into what llm::Tokenizer reads.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

// From tokenizer.json and, where they exist, tokenizer_config.json, special_tokens_map.json, chat_template.jinja,
// generation_config.json and config.json. An adapter's folder has no generation settings, and may have no template, so
// it takes those from `base`, the vocabulary of its model.
std::vector<uint8_t> vocabulary_of_folder(const Path& folder, Bytes base = {});

// From a GGUF file's metadata: an object of its keys, such as "tokenizer.ggml.tokens".
std::vector<uint8_t> vocabulary_of_gguf(const nlohmann::json& metadata);

}  // namespace hexane
