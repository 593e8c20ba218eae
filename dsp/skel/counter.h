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
  bool increment_from(uint32_t seen) {
    return __atomic_compare_exchange_n(&value_, &seen, seen + 1, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  }
  void raise_to(uint32_t value) { __atomic_store_n(&value_, value, __ATOMIC_SEQ_CST); }

  void wake_all() {
    if (__atomic_load_n(&sleepers_, __ATOMIC_SEQ_CST) > 0) qurt_futex_wake(&value_, kAllSleepers);
  }

  // Waking a sleeper takes microseconds, which is longer than most waits between commands. So this stays awake for
  // about 2^15 cycles, pausing to leave the core to the other threads. Returns whether the target was reached.
  bool spin_for(uint32_t target) const {
    constexpr uint32_t kTurns = 512;
    for (uint32_t turn = 0; turn < kTurns; ++turn) {
      if (reaches(value(), target)) return true;
      asm volatile("pause(#64)");
    }
    return false;
  }

  void wait_for(uint32_t target) {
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
