// What each Hexagon architecture can do.
#pragma once

#include <span>
#include <string>

namespace hexane {

// The hvx engine has a skel for each version. The other fields are facts about QNN on that architecture.
struct Architecture {
  int version;
  bool shares_weights;  // among the graphs of a context
  bool wide_matmul;     // 16 bits by 16, if the second operand is symmetric
  bool block_weights;   // 4 bits, with a scale for each block of a row
  int multiplier_bits;  // how many significant bits of a requantising multiplier count; 0 for all
};

// Oldest first.
std::span<const Architecture> architectures();

// The newest architecture that a chip of this version can run. Fails if the chip is older than all.
const Architecture& architecture_for(int version);

// The file that has the hvx engine's kernels for a chip of this version.
std::string skel_name(int version);

}  // namespace hexane
