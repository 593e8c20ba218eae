// The config.json of `transformers`, versions 4 and 5.
#pragma once

#include "compiler/import/checkpoint/settings.h"

namespace hexane {

// A model with no tensors yet. Fails, naming the key, for arithmetic that the decoder lacks. Keys that it has never
// heard of stay unread.
StoredModel model_of_config(const Settings& settings);

}  // namespace hexane
