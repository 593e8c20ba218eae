// The config.json of `transformers`, versions 4 and 5.
#pragma once

#include "compiler/import/checkpoint/settings.h"

namespace hexane {

// The settings of the file's language model, which may be part of a multimodal one, with its family's defaults. Fails
// if Hexane has no such family.
nlohmann::json language_config(nlohmann::json file);

// Reads those into a model with no tensors yet. Fails, naming the key, for arithmetic that the decoder lacks. Unknown
// keys stay unread.
StoredModel model_of_config(const Settings& settings);

// For that: the RoPE of a layer. The configuration must have its sizes, and may be given a limit on the context.
Rope rope_of(const Settings& settings, bool is_sliding, TransformerConfig& config);

}  // namespace hexane
