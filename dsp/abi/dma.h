// User DMA: each thread has an engine that works through a linked list of descriptors. Layouts follow open-source
// callers: TVM for the linear descriptor, and ggml for the wide 2-D one.
#pragma once

#include <stdint.h>

namespace hexane::dma {

// Fields of a descriptor's control word.
constexpr uint32_t kLengthMask = 0xffffff;  // in a wide descriptor, the destination's stride
constexpr uint32_t kLong = 1U << 24;        // the descriptor has eight words
constexpr uint32_t kBypassDestination = 1U << 28;
constexpr uint32_t kBypassSource = 1U << 29;  // read DDR, whatever the L2 cache holds
constexpr uint32_t kOrdered = 1U << 30;
constexpr uint32_t kDone = 1U << 31;  // set by the engine

// A descriptor is aligned to its size, and this is the whole of a linear one.
struct alignas(16) Descriptor {
  Descriptor* next;
  uint32_t control;
  const void* source;
  void* destination;
};

// A box with 24-bit widths and strides.
struct alignas(32) WideDescriptor : Descriptor {
  static constexpr uint32_t kFirstArch = 75;
  static constexpr uint32_t kType = 9;
  static constexpr uint32_t kOneRow = 1U << 24;
  static constexpr uint32_t kStrideShift = 8;

  uint32_t type;
  uint32_t width_and_rows;  // the top byte is the row count's low byte
  uint32_t source_stride;   // the bottom byte is its high byte
  uint32_t offset;
};

enum Status : uint32_t { kIdle, kRunning };

// Appends `next` to the list that ends at `tail`; an idle engine starts there. The release shows it the descriptor.
inline void link(Descriptor* tail, Descriptor* next) {
  asm volatile("release(%1):at\ndmlink(%0,%1)" : : "r"(tail), "r"(next) : "memory");
}

// These three give a Status.
inline uint32_t poll() {
  uint32_t status;
  asm volatile("%0 = dmpoll" : "=r"(status) : : "memory");
  return status;
}

inline uint32_t wait_until_idle() {
  uint32_t status;
  asm volatile("%0 = dmwait" : "=r"(status) : : "memory");
  return status;
}

// Leaves the engine idle, with the rest of its list undone.
inline uint32_t pause() {
  uint32_t status;
  asm volatile("%0 = dmpause" : "=r"(status) : : "memory");
  return status;
}

}  // namespace hexane::dma
