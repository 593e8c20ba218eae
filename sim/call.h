// One FastRPC call: its arguments on the way in and out.
#pragma once

#include <string>

#include "sim/emulator.h"
#include "sim/rpcmem.h"

namespace hexane::sim {

struct Outcome {
  int32_t result = 0;
  uint64_t packets = 0;
  std::string complaints;
};

// Calls the function at `address` as a skel's entry. Buffers exist on the DSP only during the call.
Outcome call(Emulator& emulator, const Rpcmem& rpcmem, uint32_t address, fastrpc::Handle handle, uint32_t scalars,
             fastrpc::Argument* arguments);

}  // namespace hexane::sim
