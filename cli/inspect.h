#pragma once

#include "cli/commands.h"
#include "cli/json.h"

namespace hexane::cli {

// Returns whether the file is another tool's.
bool inspect_foreign(const InspectArguments& arguments, bool json);

Json package_json(const InspectArguments& arguments, const Package& package);

// For a package that is already open.
void inspect_open(const InspectArguments& arguments, const Package& package, bool json);

}  // namespace hexane::cli
