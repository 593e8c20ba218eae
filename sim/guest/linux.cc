#include "sim/guest/linux.h"

namespace hexane::sim {
namespace {

constexpr uint32_t kFutexWait = 0;
constexpr uint32_t kFutexWake = 1;
constexpr int32_t kTimedOut = -110;
// CLONE_VM, FS, FILES, SIGHAND, THREAD, SYSVSEM and CHILD_CLEARTID.
constexpr uint32_t kThreadFlags = 0x250f00;

}  // namespace

int32_t trap(Syscall call, uint32_t a, uint32_t b, uint32_t c, uint32_t d, uint32_t e, uint32_t f) {
  register uint32_t r0 asm("r0") = a;
  register uint32_t r1 asm("r1") = b;
  register uint32_t r2 asm("r2") = c;
  register uint32_t r3 asm("r3") = d;
  register uint32_t r4 asm("r4") = e;
  register uint32_t r5 asm("r5") = f;
  register Syscall r6 asm("r6") = call;
  asm volatile("trap0(#1)" : "+r"(r0) : "r"(r1), "r"(r2), "r"(r3), "r"(r4), "r"(r5), "r"(r6) : "memory");
  return r0;
}

bool clone_thread(void (*main)(void*), void* argument, void* stack_top, uint32_t* alive) {
  register int32_t r0 asm("r0") = kThreadFlags;
  register void* r1 asm("r1") = stack_top;
  register uint32_t* r3 asm("r3") = alive;
  register Syscall r6 asm("r6") = Syscall::kClone;
  register void (*r7)(void*) asm("r7") = main;
  register void* r8 asm("r8") = argument;
  // The child wakes on an empty stack, so it cannot come back to compiled code.
  asm volatile(
      "trap0(#1)\n"
      "p0 = cmp.eq(r0, #0)\n"
      "if (p0) r0 = r8\n"
      "if (p0) callr r7"
      : "+r"(r0)
      : "r"(r1), "r"(r3), "r"(r6), "r"(r7), "r"(r8)
      : "memory", "p0");
  return r0 > 0;
}

bool wait_while_equal(const uint32_t* word, uint32_t value, const Timespec* timeout) {
  return syscall(Syscall::kFutex, word, kFutexWait, value, timeout) != kTimedOut;
}

void wake_one(const uint32_t* word) { syscall(Syscall::kFutex, word, kFutexWake, 1); }

void Mutex::lock() {
  uint32_t expected = kFree;
  if (__atomic_compare_exchange_n(&state_, &expected, kHeld, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED)) return;
  while (__atomic_exchange_n(&state_, kContended, __ATOMIC_ACQUIRE) != kFree) wait_while_equal(&state_, kContended);
}

void Mutex::unlock() {
  if (__atomic_exchange_n(&state_, kFree, __ATOMIC_RELEASE) == kContended) wake_one(&state_);
}

}  // namespace hexane::sim
