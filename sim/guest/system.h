// The imports that dsp/abi/os.h leaves out because Hexane's skels do not call them by name.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "dsp/abi/os.h"

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier): the system chose these names.
extern "C" {
void* memcpy(void* to, const void* from, size_t size);
void* __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes(void* to, const void* from, size_t size);
void* memmove(void* to, const void* from, size_t size);
void* memset(void* to, int value, size_t size);
int memcmp(const void* left, const void* right, size_t size);
size_t strlen(const char* text);
int strcmp(const char* left, const char* right);

void* __wrap_malloc(size_t size);
int posix_memalign(void** memory, size_t alignment, size_t size);

int32_t __hexagon_divsi3(int32_t dividend, int32_t divisor);
int32_t __hexagon_modsi3(int32_t dividend, int32_t divisor);
uint32_t __hexagon_udivsi3(uint32_t dividend, uint32_t divisor);
uint32_t __hexagon_umodsi3(uint32_t dividend, uint32_t divisor);
int64_t __hexagon_divdi3(int64_t dividend, int64_t divisor);
int64_t __hexagon_moddi3(int64_t dividend, int64_t divisor);
uint64_t __hexagon_udivdi3(uint64_t dividend, uint64_t divisor);
uint64_t __hexagon_umoddi3(uint64_t dividend, uint64_t divisor);
float __hexagon_divsf3(float dividend, float divisor);
double __hexagon_divdf3(double dividend, double divisor);

int HAP_mmap_get(int fd, void** address, uint64_t* physical_address);
int HAP_mmap_put(int fd);
uint64_t HAP_perf_get_time_us();
}
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier)

namespace hexane::sim {

inline bool all_zero(const uint8_t* bytes, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    if (bytes[i] != 0) return false;
  }
  return true;
}

inline bool lies_within(const void* part, size_t part_size, const void* whole, size_t whole_size) {
  const size_t offset = reinterpret_cast<uintptr_t>(part) - reinterpret_cast<uintptr_t>(whole);
  return offset < whole_size && part_size <= whole_size - offset;
}

}  // namespace hexane::sim
