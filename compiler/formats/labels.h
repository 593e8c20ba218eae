#pragma once

#include <string>
#include <vector>

#include "runtime/base/file.h"

namespace hexane {

// A line for each class. Empty lines are passed over.
std::vector<std::string> read_labels(const Path& path);

}  // namespace hexane
