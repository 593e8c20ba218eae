#pragma once

#include "dsp/abi/os.h"

namespace hexane::skel {

// Writes a line to the DSP's log in a build with HEXANE_DSP_DEBUG, and otherwise compiles to nothing.
template <typename... Numbers>
void debug([[maybe_unused]] const char* format, [[maybe_unused]] Numbers... numbers) {
#ifdef HEXANE_DSP_DEBUG
  HAP_debug_v2(os::kLogHigh, "hexane", 0, format, numbers...);
#endif
}

}  // namespace hexane::skel
