// The bytes outside VTCM that a command reads and writes. Each counts once, as if the caches kept what the command uses
// again, and nothing from one command to the next.
#pragma once

#include "dsp/wire/program.h"

namespace hexane::hvx {

struct Traffic {
  uint64_t read = 0;
  uint64_t written = 0;
};

// Of a command that fits its memory.
Traffic traffic_of(const wire::Command& command, wire::Step step);

}  // namespace hexane::hvx
