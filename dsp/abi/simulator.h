// What the simulator exports beyond libcdsprpc. The host uses it to choose the emulated chip and to read counters
// and explanations; a program's results never depend on it.
#pragma once

#include <stdint.h>

#include "dsp/abi/fastrpc.h"

namespace hexane::sim {

struct Chip {
  uint32_t arch;  // 68 means v68
  uint32_t vtcm_bytes;
  uint32_t hvx_contexts;

  bool operator==(const Chip&) const = default;
};

}  // namespace hexane::sim

extern "C" {
// Sets the chip that later capability queries describe and later opens run on. Handles opened on equal chips share
// one DSP process; handles that are already open keep theirs.
void hexane_sim_set_chip(const hexane::sim::Chip* chip);

// The packets that all threads together executed during the handle's last call.
uint64_t hexane_sim_packets(hexane::fastrpc::Handle handle);

// Why this thread's last call failed, as a sentence; empty if the simulator had no part in it.
const char* hexane_sim_last_error();
}
