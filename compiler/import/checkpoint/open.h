// Finding a language model: a GGUF file, a Hugging Face folder, or a name on the hub.
#pragma once

#include "compiler/models/checkpoint.h"
#include "runtime/base/progress.h"

namespace hexane {

// Whether the path names a language model, rather than ONNX or a context binary. Reads little, and downloads nothing.
bool is_language_model(const Path& model);

// A name on the hub is downloaded, unless the cache has it. An adapter beside the weights is merged into them, and
// then each of `adapters`.
Checkpoint open_checkpoint(const Path& model, std::span<const std::string> adapters, const Progress& progress);

// Reads only the tokenizer, so the model may be of any family.
std::vector<uint8_t> open_vocabulary(const Path& model, const Progress& progress);

}  // namespace hexane
