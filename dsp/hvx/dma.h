#pragma once

#include <stdint.h>

#include "dsp/abi/dma.h"

namespace hexane::kernels {

// A thread's copies from DDR to VTCM, by user DMA. They bypass the L2 cache, so what the DSP wrote must be flushed
// before it is pushed. A queue that is never pushed to runs no DMA instruction.
class DmaQueue {
 public:
  static constexpr uint32_t kDepth = 64;

  DmaQueue() { ring_[kSlots - 1] = {}; }  // the first copy is linked to this
  DmaQueue(const DmaQueue&) = delete;
  ~DmaQueue();

  // Starts a copy. Addresses and `bytes` are multiples of 128, `bytes` is from 128 to 4 MB, and fewer than kDepth
  // copies are pending, none of them to the same place.
  void push(void* to, const void* from, uint32_t bytes);

  // Waits for the oldest pending copy.
  void pop();

  // The same, unless that takes longer than this: then it abandons every pending copy, and returns false.
  bool pop_within(uint32_t microseconds);

  uint32_t pending() const { return pushed_ - popped_; }

 private:
  // More than kDepth, because the engine may read a descriptor's link after it has marked that one done.
  static constexpr uint32_t kSlots = 2 * kDepth;

  uint32_t pushed_ = 0;
  uint32_t popped_ = 0;
  dma::WideDescriptor ring_[kSlots];
};

}  // namespace hexane::kernels
