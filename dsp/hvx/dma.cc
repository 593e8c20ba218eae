// Built for each architecture, unlike the vector kernels, because the descriptor differs.
#include "dsp/hvx/dma.h"

#include "dsp/abi/os.h"

namespace hexane::kernels {
namespace {

bool is_done(const volatile dma::Descriptor& descriptor) { return (descriptor.control & dma::kDone) != 0; }

}  // namespace

// The engine must have left the descriptors before their memory is used again.
DmaQueue::~DmaQueue() {
  if (pushed_ != 0) dma::wait_until_idle();
}

void DmaQueue::push(void* to, const void* from, uint32_t bytes) {
  using Wide = dma::WideDescriptor;
  const uint32_t index = pushed_++;
  const uint32_t control = dma::kBypassSource | dma::kBypassDestination | bytes;
  Wide& slot = ring_[index % kSlots];
  // Where it exists, the wide form is the one that ggml runs on devices, even for a single row.
  if constexpr (__HEXAGON_ARCH__ >= Wide::kFirstArch) {
    slot = {
        {nullptr, control | dma::kLong, from, to}, Wide::kType, Wide::kOneRow | bytes, bytes << Wide::kStrideShift, 0};
  } else {
    static_cast<dma::Descriptor&>(slot) = {nullptr, control, from, to};
  }
  // Never dmstart, which the engine ignores if it has not quite stopped.
  dma::link(&ring_[(index - 1) % kSlots], &slot);
}

void DmaQueue::pop() {
  const dma::Descriptor& oldest = ring_[popped_++ % kSlots];
  while (!is_done(oldest)) dma::poll();
}

bool DmaQueue::pop_within(uint32_t microseconds) {
  const dma::Descriptor& oldest = ring_[popped_++ % kSlots];
  const uint64_t deadline = HAP_perf_get_time_us() + microseconds;
  // A poll follows the last look at the clock, so that a thread that was preempted does not blame the engine.
  for (bool is_late = false; !is_late && !is_done(oldest); dma::poll()) is_late = HAP_perf_get_time_us() > deadline;
  if (is_done(oldest)) return true;
  dma::pause();
  pushed_ = popped_ = 0;
  return false;
}

}  // namespace hexane::kernels
