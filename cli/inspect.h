#pragma once

#include "cli/commands.h"

namespace hexane::cli {

// For a package that is already open.
void inspect_open(const InspectArguments& arguments, const Package& package, bool json);

}  // namespace hexane::cli
