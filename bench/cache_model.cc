// The L2 cache of an instrumented skel, which bench/instrument.py tells of every access that a kernel makes. In place
// of packets, such a skel times its commands in bytes: those of the Count that HEXANE_COUNT names. One worker
// runs at a time, until it sleeps, so that no share is charged with another's bytes.
#include "dsp/abi/os.h"
#include "dsp/skel/counter.h"

#ifndef HEXANE_COUNT
#define HEXANE_COUNT kRead
#endif

namespace {

// All bytes from DDR; those that DMA brought, past the cache; and those that no prefetch had asked for.
enum Count { kRead, kDma, kUnfetched };
constexpr Count kCount = HEXANE_COUNT;

enum Access : uint32_t { kLoad, kStore, kLine, kBox };

// 512 KB, and the least recently used line goes first.
constexpr uint32_t kLineBytes = 128;
constexpr uint32_t kSets = 512;
constexpr uint32_t kWays = 8;
uint32_t lines[kSets][kWays];
uint64_t bytes;

uintptr_t vtcm;
uint32_t vtcm_bytes;

// The simulator's guard pages keep the stacks of two threads further apart than this, and no stack is as deep.
constexpr uint32_t kStackSpacing = 256 << 10;
uintptr_t stack_top;  // of the worker whose turn it is
hexane::skel::Counter tickets;
hexane::skel::Counter served;

[[gnu::always_inline]] inline uintptr_t frame() { return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)); }

void take_turn(uintptr_t top) {
  served.wait_for(tickets.increment() - 1);
  __atomic_store_n(&stack_top, top, __ATOMIC_RELAXED);
}

void end_turn() {
  __atomic_store_n(&stack_top, 0, __ATOMIC_RELAXED);
  served.increment();
  served.wake_all();
}

void touch(uintptr_t address, Access access) {
  if (address - vtcm < vtcm_bytes || stack_top - address < kStackSpacing) return;
  const uint32_t line = address / kLineBytes;
  uint32_t* const ways = lines[line % kSets];
  uint32_t moved = line;
  for (uint32_t way = 0; way < kWays; ++way) {
    const uint32_t held = ways[way];
    ways[way] = moved;
    if (held == line) return;
    moved = held;
  }
  if ((kCount == kRead && access != kStore) || (kCount == kUnfetched && access == kLoad)) bytes += kLineBytes;
}

}  // namespace

extern "C" {

void hexane_access(uintptr_t address, Access access, uint64_t box) {
  if (access != kBox) return touch(address, access);
  const uint16_t stride = box >> 32;
  const uint16_t width = box >> 16;
  for (uint16_t rows = box; rows > 0; --rows, address += stride) {
    for (uintptr_t at = address & -kLineBytes; at < address + width; at += kLineBytes) touch(at, access);
  }
}

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): the linker chose these names.
decltype(qurt_hvx_lock) __real_qurt_hvx_lock;
decltype(qurt_hvx_unlock) __real_qurt_hvx_unlock;
decltype(qurt_futex_wait) __real_qurt_futex_wait;
decltype(compute_resource_attr_get_vtcm_ptr_v2) __real_compute_resource_attr_get_vtcm_ptr_v2;
void __real__ZN6hexane7kernels8DmaQueue4pushEPvPKvj(void* queue, void* to, const void* from, uint32_t size);

uint64_t __wrap_HAP_perf_get_pcycles() { return bytes; }

int __wrap_qurt_hvx_lock(int mode) {
  const int error = __real_qurt_hvx_lock(mode);
  if (error == 0) take_turn(frame());
  return error;
}

int __wrap_qurt_hvx_unlock() {
  end_turn();
  return __real_qurt_hvx_unlock();
}

int __wrap_qurt_futex_wait(void* word, int while_equal_to) {
  const uintptr_t top = __atomic_load_n(&stack_top, __ATOMIC_RELAXED);
  const bool has_turn = top - frame() < kStackSpacing;
  if (has_turn) end_turn();
  const int result = __real_qurt_futex_wait(word, while_equal_to);
  if (has_turn) take_turn(top);
  return result;
}

int __wrap_compute_resource_attr_get_vtcm_ptr_v2(hexane::os::ResourceAttributes* attributes, void** memory,
                                                 uint32_t* size) {
  const int error = __real_compute_resource_attr_get_vtcm_ptr_v2(attributes, memory, size);
  vtcm = reinterpret_cast<uintptr_t>(*memory);
  vtcm_bytes = *size;
  return error;
}

void __wrap__ZN6hexane7kernels8DmaQueue4pushEPvPKvj(void* queue, void* to, const void* from, uint32_t size) {
  if (kCount != kUnfetched) bytes += size;
  __real__ZN6hexane7kernels8DmaQueue4pushEPvPKvj(queue, to, from, size);
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

}  // extern "C"

// Calls hexane_access from between two packets of a kernel, so it keeps what a call need not.
asm(R"(
  .text
  .global hexane_report
  .hidden hexane_report
hexane_report:
  { allocframe(#88) }
  { memd(r29+#0) = r5:4; memd(r29+#8) = r7:6; r5:4 = c1:0 }
  { memd(r29+#16) = r9:8; memd(r29+#24) = r11:10; r7:6 = c3:2 }
  { memd(r29+#32) = r13:12; memd(r29+#40) = r15:14; r8 = p3:0 }
  { memd(r29+#48) = r5:4; memd(r29+#56) = r7:6; r9 = usr }
  { memd(r29+#64) = r9:8; memw(r29+#72) = r28 }
  { call hexane_access }
  { r5:4 = memd(r29+#48); r7:6 = memd(r29+#56) }
  { r9:8 = memd(r29+#64); r28 = memw(r29+#72); c1:0 = r5:4 }
  { r13:12 = memd(r29+#32); r15:14 = memd(r29+#40); c3:2 = r7:6 }
  { r5:4 = memd(r29+#0); r7:6 = memd(r29+#8); p3:0 = r8 }
  { usr = r9 }
  { r9:8 = memd(r29+#16); r11:10 = memd(r29+#24) }
  { dealloc_return }
)");
