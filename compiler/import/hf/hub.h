// Models by name, from the Hugging Face hub or from a cache of it.
#pragma once

#include "compiler/import/checkpoint/open.h"

namespace hexane {

// Whether it reads as OWNER/NAME or OWNER/NAME/FILE.gguf, and not as a path on this machine with a slip in it.
bool is_hub_name(const Path& model);

// The folder, or the GGUF file. If the standard cache has it whole, the hub is not asked.
Path fetch_from_hub(const Path& name, const Progress& progress);

}  // namespace hexane
