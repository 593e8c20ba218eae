#pragma once

#include <string>

#include "runtime/text/vocabulary_generated.h"

namespace hexane::llm {

// Unicode's normal form C. Stray bytes stay as they are. Damaged tables give a wrong text or an error, and no worse.
std::string to_nfc(std::string_view text, const stored::Nfc& tables);

}  // namespace hexane::llm
