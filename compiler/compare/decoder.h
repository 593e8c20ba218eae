#pragma once

#include "compiler/compare/compare.h"

namespace hexane::compare {

// For a language model. Each input is a text's token ids, of which only the start is compared.
Report compare_decoder(Session& session, std::span<const std::vector<int32_t>> inputs, const Options& options);

}  // namespace hexane::compare
