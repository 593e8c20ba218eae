// Running a language model over a given text, as `run` and `compare` do.
#pragma once

#include "compiler/quant/float_decoder.h"
#include "runtime/text/context.h"

namespace hexane {

// The wanted values among those that the engine keeps.
TextTrace trace_text(llm::Context& context, std::span<const llm::Token> tokens,
                     const std::function<bool(const std::string&)>& is_wanted);

}  // namespace hexane
