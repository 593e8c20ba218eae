#pragma once

#include <span>

namespace hexane {

// A Hexagon architecture that Hexane has a skel for.
struct Architecture {
  int version;
};

// Oldest first.
std::span<const Architecture> architectures();

// The newest architecture that a chip of this version can run. Fails if the chip is older than all.
const Architecture& architecture_for(int version);

}  // namespace hexane
