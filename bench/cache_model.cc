// The L2 cache of an instrumented skel, which bench/instrument.py tells of every access that a kernel makes. In place
// of packets, such a skel times its commands in bytes: those read from DDR, or with HEXANE_UNFETCHED those of them that
// no prefetch had asked for. Shares take turns, so that the count is exact.
#include "dsp/abi/os.h"
#include "dsp/skel/counter.h"

namespace {

enum Access : uint32_t { kLoad, kStore, kLine, kBox };

// 512 KB, and the least recently used line goes first.
constexpr uint32_t kLineBytes = 128;
constexpr uint32_t kSets = 512;
constexpr uint32_t kWays = 8;
uint32_t lines[kSets][kWays];
uint64_t bytes;

uintptr_t vtcm;
uint32_t vtcm_bytes;
uintptr_t share_frame;  // on the stack of the thread whose turn it is
hexane::skel::Counter tickets;
hexane::skel::Counter served;

void touch(uintptr_t address, Access access) {
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  if (address - vtcm < vtcm_bytes || address - frame < share_frame - frame) return;
  const uint32_t line = address / kLineBytes;
  uint32_t* const ways = lines[line % kSets];
  uint32_t moved = line;
  for (uint32_t way = 0; way < kWays; ++way) {
    const uint32_t held = ways[way];
    ways[way] = moved;
    if (held == line) return;
    moved = held;
  }
#ifdef HEXANE_UNFETCHED
  if (access == kLoad) bytes += kLineBytes;
#else
  if (access != kStore) bytes += kLineBytes;
#endif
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

// The executor calls this before and after each share.
uint64_t hexane_clock() {
  const auto frame = reinterpret_cast<uintptr_t>(__builtin_frame_address(0));
  if (share_frame != frame) {
    served.wait_for(tickets.increment() - 1);
    share_frame = frame;
    return bytes;
  }
  const uint64_t result = bytes;
  share_frame = 0;
  served.increment();
  served.wake_all();
  return result;
}

int hexane_find_vtcm(hexane::os::ResourceAttributes* attributes, void** memory, uint32_t* size) {
  const int error = compute_resource_attr_get_vtcm_ptr_v2(attributes, memory, size);
  vtcm = reinterpret_cast<uintptr_t>(*memory);
  vtcm_bytes = *size;
  return error;
}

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
