// The sampling that a model's files ask for. What Hexane cannot apply stays unread in the settings.
#pragma once

#include "compiler/import/checkpoint/settings.h"
#include "runtime/text/sampler.h"

namespace hexane {

// From generation_config.json, or the same keys in config.json.
llm::Sampling sampling_of_transformers(const Settings& settings);

// Ignores the keys of either file that change no reply of a model with this context.
void ignore_neutral_generation(const Settings& settings, int64_t context);

// From the keys under "general.sampling.".
llm::Sampling sampling_of_gguf(const Settings& settings);

}  // namespace hexane
