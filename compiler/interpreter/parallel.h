// Sharing work among the cores.
#pragma once

#include <cstddef>
#include <functional>

namespace hexane {

// Calls `task` for each number below `count`, on all cores, and starts them in order. Once one has failed, no more are
// started, and the first's error is thrown. A call from within a task stays on that task's thread.
void parallel_for(size_t count, const std::function<void(size_t)>& task);

}  // namespace hexane
