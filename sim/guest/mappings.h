// The buffers that the host has offered with fastrpc_mmap, and the skel's mappings of them.
#pragma once

#include "sim/guest/shadow.h"
#include "sim/protocol.h"

namespace hexane::sim {

// Both return a FastRPC error code. offer takes over `file`.
int32_t offer(const Request& request, int file);
int32_t withdraw(int32_t fd);

// That of the mapping which holds the whole range, or else one with no data.
Shadow shadow_of(const void* memory, uint32_t size);

}  // namespace hexane::sim
