// Logs as people send them: plain, gzipped, or in the zip file of `adb bugreport`.
#pragma once

#include <functional>

#include "runtime/base/file.h"

namespace hexane {

// Calls `visit` with the log, and with its member's name if it is in a zip file. The path may name a pipe.
void read_log(const Path& path, const std::function<void(std::string_view member, std::string_view log)>& visit);

}  // namespace hexane
