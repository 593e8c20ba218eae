// The files that a language model is given.
#pragma once

#include "runtime/text/context.h"

namespace hexane {

// From a .npy of ids, or a text file. There is at least one.
std::vector<llm::Token> read_tokens(const Path& path, const llm::Context& context);

// The files' texts, joined. A folder stands for the .txt files in and below it.
std::string read_texts(const std::vector<Path>& paths);

}  // namespace hexane
