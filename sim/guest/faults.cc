#include "sim/guest/faults.h"

#include "sim/guest/log.h"
#include "sim/guest/pages.h"

namespace hexane::sim {
namespace {

enum Signal : int { kIllegalInstruction = 4, kTrap = 5, kBusError = 7, kBadAddress = 11 };
constexpr Signal kFaults[] = {kIllegalInstruction, kTrap, kBusError, kBadAddress};

struct SignalInfo {
  int32_t number_error_and_code[3];
  uint8_t* address;
};

struct SignalStack {
  void* memory;
  uint32_t flags;
  uint32_t size;
};

struct SignalAction {
  void (*handler)(Signal, const SignalInfo*);
  uint32_t flags = 0x08000004;  // SA_ONSTACK and SA_SIGINFO
  uint32_t mask[3] = {};
};

void report(Signal signal, const SignalInfo* info) {
  const Thread& thread = Thread::current();
  const char* name = thread.attributes.name;
  if (signal == kIllegalInstruction || signal == kTrap)
    crash("The skel's thread \"%s\" ran an illegal instruction.", name);
  if (info->address < thread.stack && info->address >= thread.stack - kGuardBytes) {
    crash("The skel's thread \"%s\" overflowed its stack of %u bytes.", name, thread.attributes.stack_bytes);
  }
  crash("The skel's thread \"%s\" faulted on address %p.", name, info->address);
}

}  // namespace

void catch_faults(Thread& self) {
  const SignalStack stack{self.signal_stack, 0, sizeof self.signal_stack};
  syscall(Syscall::kSigaltstack, &stack, 0);
  const SignalAction action{report};
  for (const Signal signal : kFaults) syscall(Syscall::kSigaction, signal, &action, 0, sizeof(uint64_t));
}

}  // namespace hexane::sim
