#include "sim/guest/log.h"
#include "sim/guest/process.h"
#include "sim/guest/resources.h"
#include "sim/guest/threads.h"

using namespace hexane::sim;

namespace {

uint32_t held;

}  // namespace

uint32_t hexane::sim::hvx_contexts_held() {
  const Lock lock(scheduler);
  return held;
}

int qurt_hvx_get_units() { return chip.hvx_contexts << 8; }

int qurt_hvx_lock(int mode) {
  Thread& self = Thread::current();
  if (mode != hexane::os::kHvx128Bytes || self.holds_hvx) {
    complain("qurt_hvx_lock refused: %s.", self.holds_hvx ? "the thread has a context already" : "the mode is not 1");
    return -1;
  }
  const Lock lock(scheduler);
  while (held == chip.hvx_contexts) sleep_on(&held);
  ++held;
  self.holds_hvx = true;
  return 0;
}

int qurt_hvx_unlock() {
  Thread& self = Thread::current();
  if (!self.holds_hvx) {
    complain("qurt_hvx_unlock refused: the thread has no context.");
    return -1;
  }
  const Lock lock(scheduler);
  --held;
  self.holds_hvx = false;
  wake(&held, 1);
  return 0;
}
