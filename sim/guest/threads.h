// The DSP process's threads. Every wait goes through sleep_on, so it is always known which threads can still run:
// that tells a deadlock from a slow call, and says when a call's packets have all been counted.
#pragma once

#include "sim/guest/dma.h"
#include "sim/guest/linux.h"
#include "sim/guest/packets.h"
#include "sim/guest/system.h"

namespace hexane::sim {

struct Thread : PacketCounter {
  static Thread& current() { return static_cast<Thread&>(PacketCounter::current()); }

  os::ThreadAttributes attributes;
  void (*main)(void*);
  void* argument;
  uint8_t* stack;
  Thread* next;
  const void* awaited;
  uint32_t id;
  uint32_t asleep;
  uint32_t alive;
  int status;
  bool exited;
  bool joined;
  bool holds_hvx;
  DmaEngine dma;
  alignas(8) uint8_t signal_stack[8192];
};

extern Mutex scheduler;

// Both need `scheduler` held; sleep_on releases it meanwhile. wake returns how many threads it woke.
void sleep_on(const void* object);
int wake(const void* object, int at_most = INT32_MAX);

void start_rpc_thread(void (*main)(void*));

// Gives the other threads a moment to fall asleep or exit. False if one runs on.
bool wait_until_alone();

// As DmaEngine's, for every thread.
uint32_t dma_copies_into(const void* memory, uint32_t size);
void snapshot_dma_sources(const void* memory, uint32_t size);

// Those of every thread that there has been, up to when it last slept or read its counter.
uint64_t packets_of_all_threads();

}  // namespace hexane::sim
