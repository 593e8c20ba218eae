// Memory between guard pages.
#pragma once

#include "sim/protocol.h"

namespace hexane::sim {

// Wide enough that a large stack frame does not step over it.
constexpr uint32_t kGuardBytes = 4 * kQemuPageBytes;

// Maps a file, or zeros if `file` is -1. Null if there is no room.
uint8_t* map_pages(uint32_t size, Protection protection, int file = -1, uint32_t offset = 0);
void unmap_pages(uint8_t* pages, uint32_t size);

// Fills memory at the host's speed, once `prepare_garbage` has been called.
void prepare_garbage();
void fill_with_garbage(void* memory, uint32_t size);

// Garbage whose last byte lies against a guard page. Null if there is no room.
uint8_t* map_garbage(uint32_t size);
void unmap_garbage(uint8_t* memory, uint32_t size);

}  // namespace hexane::sim
