// LoRA adapters, in PEFT's and llama.cpp's formats. docs/lora.md says what is merged and what is refused.
#pragma once

#include "compiler/import/lora/merger.h"

namespace hexane {

// From the folder's adapter_config.json, and this safetensors file in it.
void merge_peft_adapter(Merger& merger, const Path& folder, const std::string& weights);

void merge_gguf_adapter(Merger& merger, const Path& path);

}  // namespace hexane
