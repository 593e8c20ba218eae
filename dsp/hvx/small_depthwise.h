#pragma once

#include "dsp/kernels.h"

namespace hexane::kernels {

// For a command that goes by rows.
void convolve_small(const wire::Depthwise& command, const Memory& memory, Share share);

}  // namespace hexane::kernels
