// Logs as people send them: plain, gzipped, or in the zip file of `adb bugreport`.
#pragma once

#include <functional>

#include "runtime/base/file.h"

namespace hexane {

// Shows `visit` the log, and its name in the zip file if it is in one. The path may be a pipe's.
void read_log(const Path& path, const std::function<void(std::string_view member, std::string_view log)>& visit);

}  // namespace hexane
