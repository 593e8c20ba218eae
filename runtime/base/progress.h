#pragma once

#include <functional>
#include <string_view>

namespace hexane {

// A callback for a long task's progress. It may throw, to cancel the task.
using Progress = std::function<void(std::string_view activity, size_t done, size_t total)>;

}  // namespace hexane
