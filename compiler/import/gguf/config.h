// A language model's configuration, from GGUF's metadata.
#pragma once

#include "compiler/import/checkpoint/settings.h"

namespace hexane {

// Fails for a family that Hexane lacks, and says so if that is for its experts or its Mamba layers.
const Family& family_of_gguf(const nlohmann::json& metadata);

// Takes out of the tensors those that are settings, or that change no result.
TransformerConfig config_of_gguf(const nlohmann::json& metadata, StoredTensors& tensors);

}  // namespace hexane
