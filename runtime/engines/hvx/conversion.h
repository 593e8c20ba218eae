// Moves a tensor between the caller's memory and a program's, converting its numbers on the way. It goes a tile at a
// time through the CPU's cache, so that each side is passed over once, in loops that compilers vectorise.
#pragma once

#include "runtime/engines/engine.h"

namespace hexane::hvx {

// `matrix` is where the value's arrangement starts. The caller has checked that both sides lie within their memory.
// Numbers saturate, but an index out of range is an error.
void convert_to_stored(const index::ValueT& value, const uint8_t* tensor, const BufferLayout& layout, uint8_t* matrix);
void convert_from_stored(const index::ValueT& value, const uint8_t* matrix, uint8_t* tensor,
                         const BufferLayout& layout);

}  // namespace hexane::hvx
