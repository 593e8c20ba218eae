// Running a language model over a given text, as `run` and `compare` do.
#pragma once

#include "compiler/quant/float_decoder.h"
#include "runtime/text/context.h"

namespace hexane {

// From a .npy of ids, or a text file. There is at least one.
std::vector<llm::Token> read_tokens(const Path& path, const llm::Context& context);

// The wanted values among those that the engine keeps.
TextTrace trace_text(llm::Context& context, std::span<const llm::Token> tokens,
                     const std::function<bool(const std::string&)>& is_wanted);

}  // namespace hexane
