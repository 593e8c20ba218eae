#pragma once

#include <stdint.h>

#include "dsp/abi/os.h"

namespace hexane::skel {

// A number that only grows, and that threads can wait on.
class Counter {
 public:
  uint32_t value() const { return __atomic_load_n(&value_, __ATOMIC_SEQ_CST); }

  // Sleepers see the changes of these three at the next wake_all. The first returns the new value.
  uint32_t increment() { return __atomic_add_fetch(&value_, 1, __ATOMIC_SEQ_CST); }
  bool raise_from(uint32_t seen, uint32_t value) {
    return __atomic_compare_exchange_n(&value_, &seen, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  }
  void raise_to(uint32_t value) { __atomic_store_n(&value_, value, __ATOMIC_SEQ_CST); }

  void wake_all() {
    if (__atomic_load_n(&sleepers_, __ATOMIC_SEQ_CST) > 0) qurt_futex_wake(&value_, kAllSleepers);
  }

  // Waking a sleeper takes microseconds, which is longer than most waits between commands. So this stays awake until
  // the target is reached, or for about 2^15 cycles, pausing to leave the core to other threads. Returns the packets
  // that it took, which are no part of the work.
  uint32_t spin_for(uint32_t target) const {
    constexpr uint32_t kMostTurns = 511;
    uint32_t packets = 0;
    asm volatile(R"(
      loop0(1f, #%[turns])
    1:
      { r0 = memw(%[value]); %[packets] = add(%[packets], #4) }
      { r0 = sub(r0, %[target]); if (cmp.gt(r0.new, #-1)) jump:nt 2f }
      { pause(#64) }
      { nop }:endloop0
      { %[packets] = add(%[packets], #2) }
    2:
    )"
                 : [packets] "+&r"(packets)
                 : [value] "r"(&value_), [target] "r"(target), [turns] "i"(kMostTurns)
                 : "r0", "lc0", "sa0", "memory");
    return packets - 2;  // the last turn may stop halfway
  }

  void wait_for(uint32_t target) {
    if (reaches(value(), target)) return;
    __atomic_add_fetch(&sleepers_, 1, __ATOMIC_SEQ_CST);
    for (uint32_t seen = value(); !reaches(seen, target); seen = value())
      qurt_futex_wait(&value_, static_cast<int>(seen));
    __atomic_sub_fetch(&sleepers_, 1, __ATOMIC_SEQ_CST);
  }

 private:
  static constexpr int kAllSleepers = 64;

  // Also right once the value has wrapped.
  static bool reaches(uint32_t value, uint32_t target) { return static_cast<int32_t>(value - target) >= 0; }

  uint32_t value_ = 0;
  uint32_t sleepers_ = 0;
};

}  // namespace hexane::skel
