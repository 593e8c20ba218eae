// Each block has pages of its own, so that an overrun or a use after free faults.
#include "sim/guest/log.h"
#include "sim/guest/pages.h"
#include "sim/guest/system.h"

using namespace hexane::sim;

namespace {

constexpr size_t kMinAlignment = 8;
constexpr int kOutOfMemory = 12;
constexpr int kInvalidArgument = 22;

// Lies just before its block.
struct Header {
  uint8_t* memory;
  uint32_t size;
  void* block;
};

bool is_power_of_two(size_t value) { return __builtin_popcount(value) == 1; }

}  // namespace

void* __wrap_memalign(size_t alignment, size_t size) {
  if (!is_power_of_two(alignment) || alignment > kMaxMappingBytes || size > kMaxMappingBytes) return nullptr;
  if (alignment < kMinAlignment) alignment = kMinAlignment;
  const uint32_t total = sizeof(Header) + alignment + size;
  uint8_t* memory = map_garbage(total);
  if (memory == nullptr) return nullptr;
  void* block = __builtin_align_down(memory + total - size, alignment);
  static_cast<Header*>(block)[-1] = {memory, total, block};
  return block;
}

void* __wrap_malloc(size_t size) { return __wrap_memalign(kMinAlignment, size); }

int posix_memalign(void** memory, size_t alignment, size_t size) {
  if (!is_power_of_two(alignment) || alignment < sizeof(void*)) return kInvalidArgument;
  void* block = __wrap_memalign(alignment, size);
  if (block == nullptr) return kOutOfMemory;
  *memory = block;
  return 0;
}

void __wrap_free(void* memory) {
  if (memory == nullptr) return;
  const Header header = static_cast<Header*>(memory)[-1];
  if (header.block != memory) crash("The skel freed %p, which is not an intact heap block.", memory);
  unmap_garbage(header.memory, header.size);
}
