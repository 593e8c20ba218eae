// Turns a fault in the skel into a sentence, in place of QEMU's core dump.
#pragma once

#include "sim/guest/threads.h"

namespace hexane::sim {

// Each thread calls this for itself.
void catch_faults(Thread& self);

}  // namespace hexane::sim
