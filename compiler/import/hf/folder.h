// A model as `transformers` saves it: config.json, safetensors and a tokenizer.
#pragma once

#include <array>
#include <memory>

#include "compiler/models/checkpoint.h"

namespace hexane {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kShardIndexFile = "model.safetensors.index.json";
constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kAdapterFile = "adapter_config.json";
// Each bears on the model if it is there, the last by having it refused.
constexpr std::array kOptionalFiles{"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
                                    kGenerationFile, kAdapterFile};

// Fails if config.json describes a model that Hexane cannot run.
void check_config(const Path& folder);

// The files that the folder's index names, each once, and each inside the folder.
std::vector<std::string> shard_names(const Path& folder);

Checkpoint open_folder(const Path& folder, const std::vector<std::string>& weight_files);

}  // namespace hexane
