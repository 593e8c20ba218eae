// What a skel may hold only during a call.
#pragma once

#include <stdint.h>

namespace hexane::sim {

uint32_t hvx_contexts_held();
uint32_t vtcm_bytes_held();
bool is_vtcm(const void* memory, uint32_t size);
bool is_input_argument(const void* memory, uint32_t size);

}  // namespace hexane::sim
