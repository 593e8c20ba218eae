#pragma once

#include "compiler/compare/compare.h"

namespace hexane::compare {

// For a language model. Each input is a text or an array of token ids, of which only the start is compared.
Report compare_decoder(Session& session, std::span<const Path> inputs, const Options& options);

}  // namespace hexane::compare
