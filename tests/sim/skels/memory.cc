#include "tests/sim/skels/call.h"

namespace hexane::probe {
namespace {

void use_vtcm(const Call& call) {
  uint32_t total = 0;
  compute_resource_query_VTCM(0, &total, nullptr, nullptr, nullptr);
  call.results[2] = total;
  os::ResourceAttributes attributes;
  compute_resource_attr_init(&attributes);
  compute_resource_attr_set_vtcm_param_v2(&attributes, call.words[0], 0, call.words[1]);
  const uint32_t grant = compute_resource_acquire(&attributes, 0);
  call.results[0] = 0;
  if (grant == 0) return;
  void* memory = nullptr;
  uint32_t bytes = 0;
  compute_resource_attr_get_vtcm_ptr_v2(&attributes, &memory, &bytes);
  call.results[0] = bytes;
  call.results[1] = static_cast<uint8_t*>(memory)[call.words[3]];
  memset(memory, 0, bytes);
  if (call.words[2] == 0) compute_resource_release(grant);
}

}  // namespace

void serve_memory(const Call& call) {
  const uint64_t* words = call.words;
  switch (call.method) {
    case kAllocate:
      call.results[0] = reinterpret_cast<uintptr_t>(__wrap_memalign(words[0], words[1]));
      break;
    case kFree:
      __wrap_free(call.address<void>(0));
      break;
    case kMap:
      call.results[0] = reinterpret_cast<uintptr_t>(HAP_mmap(nullptr, words[1], words[2], 0, words[0], 0));
      break;
    case kUnmap:
      call.results[0] = HAP_munmap(call.address<void>(0), words[1]);
      break;
    case kGet: {
      void* address = nullptr;
      call.results[0] = HAP_mmap_get(words[0], &address, nullptr);
      call.results[1] = reinterpret_cast<uintptr_t>(address);
      break;
    }
    case kPut:
      call.results[0] = HAP_mmap_put(words[0]);
      break;
    case kClean:
      call.results[0] = qurt_mem_cache_clean(words[0], words[1], words[2], os::kDataCache);
      break;
    case kUseVtcm:
      use_vtcm(call);
      break;
    case kVote:
      call.results[0] = HAP_power_set(nullptr, reinterpret_cast<os::PowerRequest*>(call.in));
      break;
    default:
      break;
  }
}

}  // namespace hexane::probe
