// Hugging Face models: folders as `transformers` saves them, and names on the hub.
#pragma once

#include <array>

#include "compiler/import/hf/config.h"
#include "runtime/base/progress.h"

namespace hexane {

constexpr const char* kConfigFile = "config.json";
constexpr const char* kTokenizerFile = "tokenizer.json";
constexpr const char* kWeightsFile = "model.safetensors";
constexpr const char* kShardIndexFile = "model.safetensors.index.json";
constexpr const char* kGenerationFile = "generation_config.json";
constexpr const char* kAdapterFile = "adapter_config.json";
constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
// These affect the model if they are present.
constexpr std::array kOptionalFiles{"tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
                                    kGenerationFile, kAdapterFile};

// A JSON file, of limited size and depth.
nlohmann::json read_object(const Path& folder, const char* name);

void add_safetensors(StoredTensors& all, Bytes file);

// The name that a multimodal model's tensor or module has in its language model alone. None for one that reads pictures
// or sound.
std::optional<std::string> in_language_model(std::string_view name);

// Fails if config.json describes a model that Hexane cannot run.
void check_config(const Path& folder);

// The files that the folder's index names, each once, and each inside the folder.
std::vector<std::string> shard_names(const Path& folder);

Checkpoint open_folder(const Path& folder, const std::vector<std::string>& weight_files);

// Whether the name reads as OWNER/NAME or OWNER/NAME/FILE.gguf, rather than as a mistyped local path.
bool is_hub_name(const Path& model);

// Which of a folder's files are needed.
enum class Wanted { kModel, kTokenizer, kAdapter };

// Returns the folder or GGUF file, which is downloaded unless the standard cache has all that is wanted.
Path fetch_from_hub(const Path& name, Wanted wanted, const Progress& progress);

}  // namespace hexane
