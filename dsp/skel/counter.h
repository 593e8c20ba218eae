#pragma once

#include <stdint.h>

#include "dsp/abi/os.h"

namespace hexane::skel {

// A number that only grows, and that threads can sleep on.
class Counter {
 public:
  // Returns the new value. Sleepers see it at the next wake_all.
  uint32_t increment() { return __atomic_add_fetch(&value_, 1, __ATOMIC_ACQ_REL); }

  void wake_all() { qurt_futex_wake(&value_, kAllSleepers); }

  void wait_for(uint32_t target) {
    for (;;) {
      const uint32_t seen = __atomic_load_n(&value_, __ATOMIC_ACQUIRE);
      if (static_cast<int32_t>(seen - target) >= 0) return;  // also right once the value has wrapped
      qurt_futex_wait(&value_, static_cast<int>(seen));
    }
  }

 private:
  static constexpr int kAllSleepers = 64;
  uint32_t value_ = 0;
};

}  // namespace hexane::skel
