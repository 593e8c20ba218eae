// The live allocations of rpcmem_alloc, and the buffers that have been registered like them. Thread-safe.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "sim/shared_memory.h"

namespace hexane::sim {

class Rpcmem {
 public:
  void* allocate(int heap, size_t size);
  // For memory that the caller has mapped from the start of a file, and keeps so until `free`.
  void adopt(void* memory, size_t size, int fd);
  void free(void* memory);

  // Nothing if the range starts in plain memory. Throws if it starts in an allocation and runs past its end.
  std::optional<SharedMemory> find(const void* memory, size_t size) const;
  bool starts_at(const void* memory) const;

 private:
  mutable std::mutex mutex_;
  std::map<uintptr_t, SharedMemory> allocations_;
};

}  // namespace hexane::sim
