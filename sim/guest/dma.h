// User DMA from mappings to VTCM, at its least helpful: a copy reads its source as it was when queued, poisons its
// destination at once, and delivers only when the thread polls for it.
#pragma once

#include "dsp/abi/dma.h"
#include "sim/guest/linux.h"

namespace hexane::sim {

// Not a function: the traps of sim/dma_traps.h call it.
extern "C" void dma_entry();

// One thread's engine. All zeros is an idle one.
class DmaEngine {
 public:
  void execute(uint32_t instruction, uint32_t (&registers)[32]);

  // Any thread may call these two.
  uint32_t copies_into(const void* memory, uint32_t size);
  // DDR is about to change there, so the copies that read it keep what it holds now.
  void snapshot_sources(const void* memory, uint32_t size);

  uint32_t pending() const { return queued_ - finished_; }

 private:
  static constexpr uint32_t kMaxPending = 256;

  struct Copy {
    dma::Descriptor* descriptor;
    dma::Descriptor as_queued;
    uint32_t bytes;
    uint8_t* snapshot;  // of the source, or null
  };

  Copy& copy(uint32_t number) { return copies_[number % kMaxPending]; }
  void link(dma::Descriptor* tail, dma::Descriptor* next);
  void queue(dma::Descriptor* list);
  void deliver_oldest();
  void drop_oldest();

  Mutex mutex_;
  uint32_t queued_;
  uint32_t finished_;
  Copy copies_[kMaxPending];
};

}  // namespace hexane::sim
