#include "sim/rpcmem.h"

#include "sim/failure.h"
#include "sim/protocol.h"

namespace hexane::sim {

void* Rpcmem::allocate(int heap, size_t size) {
  if (heap != fastrpc::kSystemHeap || size == 0) {
    throw Failure(fastrpc::kBadParameter, "rpcmem_alloc needs heap {} and a size above 0, not heap {} and {} bytes.",
                  fastrpc::kSystemHeap, heap, size);
  }
  const SharedMemory memory(size, kDspPageBytes);
  const std::scoped_lock lock(mutex_);
  allocations_.emplace(reinterpret_cast<uintptr_t>(memory.data()), memory);
  return memory.data();
}

void Rpcmem::adopt(void* memory, size_t size, int fd) {
  const std::scoped_lock lock(mutex_);
  allocations_.emplace(reinterpret_cast<uintptr_t>(memory), SharedMemory(static_cast<uint8_t*>(memory), size, fd));
}

void Rpcmem::free(void* memory) {
  const std::scoped_lock lock(mutex_);
  allocations_.erase(reinterpret_cast<uintptr_t>(memory));
}

std::optional<SharedMemory> Rpcmem::find(const void* memory, size_t size) const {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  const std::scoped_lock lock(mutex_);
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return std::nullopt;
  const auto& [start, allocation] = *std::prev(after);
  const size_t offset = address - start;
  if (offset >= allocation.size()) return std::nullopt;
  if (size > allocation.size() - offset) {
    throw Failure(fastrpc::kBadParameter, "{} bytes at offset {} run past the end of an rpcmem allocation of {} bytes.",
                  size, offset, allocation.size());
  }
  return allocation.slice(offset, size);
}

bool Rpcmem::starts_at(const void* memory) const {
  const std::scoped_lock lock(mutex_);
  return allocations_.contains(reinterpret_cast<uintptr_t>(memory));
}

}  // namespace hexane::sim
