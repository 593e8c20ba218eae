#pragma once

#include "runtime/package/package.h"

namespace hexane {

// What a target takes on a device with all its methods loaded, in bytes. It leaves out code, and whatever QNN and the
// driver keep for themselves.
struct Memory {
  uint64_t weights = 0;
  uint64_t cache = 0;  // a language model's KV cache
  uint64_t work = 0;   // inputs, outputs and spill-fill buffers

  uint64_t total() const { return weights + cache + work; }
};

Memory memory_of(const Package& package, const index::TargetT& target);

}  // namespace hexane
