#pragma once

#include <stdint.h>

#include "dsp/skel/counter.h"
#include "dsp/skel/workers.h"
#include "dsp/wire/protocol.h"

namespace hexane::skel {

// One run of a checked program. Every command is cut into the same fixed shares, and a worker that holds an HVX context
// takes the next one. So a worker whose context another process holds delays nobody, where a barrier would deadlock.
struct Executor {
  const wire::Command* commands;
  uint32_t command_count;
  const wire::Memory& memory;
  uint32_t threads;
  wire::Timing* timings;  // [command][kMaxThreads], or null
  Counter taken = {};
  Counter finished = {};

  // False if no worker could get an HVX context.
  bool run(Workers& workers);

 private:
  void take_shares();
};

}  // namespace hexane::skel
