// Child processes. Any that remain when the host exits are ended then. Thread-safe.
#pragma once

#include <sys/types.h>

#include <array>
#include <string>
#include <vector>

namespace hexane::sim {

// The child inherits no files but `streams`, as its standard three, and dumps no core. Throws std::system_error.
pid_t start_child(std::vector<std::string> command, const std::array<int, 3>& streams);

// Kills the child if it still runs, reaps it, and says how it ended: "exited with status 1".
std::string end_child(pid_t child);

}  // namespace hexane::sim
