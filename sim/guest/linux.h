// The Linux system calls that QEMU offers the loader.
#pragma once

#include <stdint.h>

namespace hexane::sim {

enum class Syscall : uint32_t {
  kClose = 57,
  kWrite = 64,
  kPread = 67,
  kPwrite = 68,
  kPpoll = 73,
  kExit = 93,
  kExitGroup = 94,
  kFutex = 98,
  kClockGettime = 113,
  kSigaltstack = 132,
  kSigaction = 134,
  kRecvmsg = 212,
  kMunmap = 215,
  kClone = 220,
  kMmap = 222,
  kMprotect = 226,
  kMemfdCreate = 279,
};

struct Timespec {
  int32_t seconds;
  int32_t nanoseconds;
};

int32_t trap(Syscall call, uint32_t a = 0, uint32_t b = 0, uint32_t c = 0, uint32_t d = 0, uint32_t e = 0,
             uint32_t f = 0);

// Returns a negated errno on failure.
template <typename... Arguments>
int32_t syscall(Syscall call, Arguments... arguments) {
  return trap(call, (uint32_t)arguments...);
}

// Starts a thread, which must not return. Linux clears and wakes `alive` once the thread has left its stack.
bool clone_thread(void (*main)(void*), void* argument, void* stack_top, uint32_t* alive);

// False if the time ran out.
bool wait_while_equal(const uint32_t* word, uint32_t value, const Timespec* timeout = nullptr);
void wake_one(const uint32_t* word);

class Mutex {
 public:
  void lock();
  void unlock();

 private:
  enum : uint32_t { kFree, kHeld, kContended };
  uint32_t state_ = kFree;
};

class Lock {
 public:
  explicit Lock(Mutex& mutex) : mutex_(mutex) { mutex_.lock(); }
  Lock(const Lock&) = delete;
  ~Lock() { mutex_.unlock(); }

 private:
  Mutex& mutex_;
};

}  // namespace hexane::sim
