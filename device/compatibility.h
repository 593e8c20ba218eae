// Whether another tool's file, such as a .pte or an APK, can run on a chip.
#pragma once

#include "compiler/import/foreign/foreign.h"
#include "runtime/soc/soc.h"

namespace hexane::device {

// Fills in each chip's name, and its architecture, from its model number.
void name_chips(Foreign& foreign, const SocTable& table);

struct Compatibility {
  std::vector<std::string> faults;   // each names a file, both chips and the remedy
  std::vector<std::string> remarks;  // what works, or may, but should be known
};

// `name` is the file's, for messages.
Compatibility check_compatibility(const Foreign& foreign, const std::string& name, const Soc& soc);

}  // namespace hexane::device
