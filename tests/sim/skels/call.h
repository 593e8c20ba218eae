// One call to the probe skel, as its parts see it.
#pragma once

#include "sim/guest/system.h"
#include "tests/sim/skels/probe.h"

namespace hexane::probe {

struct Call {
  Method method;
  const uint64_t* words;
  uint64_t* results;
  uint8_t* in;
  uint32_t in_size;
  uint8_t* out;

  template <typename T>
  T* address(int index) const {
    return reinterpret_cast<T*>(static_cast<uintptr_t>(words[index]));
  }
};

// Each ignores the methods of the others.
void serve_basics(const Call& call);
void serve_dma(const Call& call);
void serve_memory(const Call& call);
void serve_threads(const Call& call);

void use_stack(uint32_t bytes);

// Exactly two packets an iteration, in a hardware loop.
void loop(uint32_t iterations);

}  // namespace hexane::probe
