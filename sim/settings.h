// What the environment chooses. Variables are read at each use.
#pragma once

#include <filesystem>
#include <string>

#include "dsp/abi/simulator.h"

namespace hexane::sim {

Chip chip_from_environment();
std::string qemu_command();
bool is_lenient();
uint32_t injected_faults();  // a Fault in each bit

// Throws if the skel is not on the search path.
std::filesystem::path find_skel(const std::string& name);

}  // namespace hexane::sim
