#pragma once

#include <string>

#include "runtime/engines/engine.h"

namespace hexane {

struct DeviceOptions {
  std::string device;  // sim, host or local; by default local where there is an NPU, else sim
  std::string soc;     // the SoC to emulate; by default that of the package's first target
  Path soc_file;
  int threads = 0;
  std::string performance_mode = {};  // by default burst
  std::string priority = {};          // by default normal
  Path cache_folder = {};
  bool profile = false;
};

Device choose_device(const DeviceOptions& options, const index::IndexT& index);

// "sim", "host" or "local".
const char* name_of(Device::Kind kind);

}  // namespace hexane
