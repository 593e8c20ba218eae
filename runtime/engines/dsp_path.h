#pragma once

#include "runtime/base/file.h"

namespace hexane {

// Has the DSP's driver look for skels in this folder before any other, so that no stale copy wins.
void put_on_dsp_path(const Path& folder);

}  // namespace hexane
