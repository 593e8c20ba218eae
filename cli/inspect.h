#pragma once

#include "cli/commands.h"

namespace hexane::cli {

// Returns whether the file is another tool's.
bool inspect_foreign(const InspectArguments& arguments, bool json);

// For a package that is already open.
void inspect_open(const InspectArguments& arguments, const Package& package, bool json);

}  // namespace hexane::cli
