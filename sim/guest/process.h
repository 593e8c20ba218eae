// What the host chose for this DSP process. Both are set before any skel is loaded.
#pragma once

#include "dsp/abi/simulator.h"

namespace hexane::sim {

extern Chip chip;
extern bool lenient;

}  // namespace hexane::sim
