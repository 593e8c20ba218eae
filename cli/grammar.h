// The command line's grammar.
#pragma once

#include "cli/commands.h"

namespace hexane::cli {

// Carries a command out. Returns 0, or the exit code of bad usage.
int execute(int argc, char** argv);

// Of the words after `hexane compile`.
CompileArguments parse_compile(std::vector<std::string> words);

}  // namespace hexane::cli
