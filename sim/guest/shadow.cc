// Data moves by pread and pwrite, which run at the host's speed and take none of the DSP's address space.
#include "sim/guest/shadow.h"

#include "sim/guest/linux.h"
#include "sim/guest/log.h"
#include "sim/guest/packets.h"
#include "sim/guest/pages.h"
#include "sim/guest/system.h"

namespace hexane::sim {
namespace {

constexpr uint32_t kChunkBytes = 256 * 1024;

alignas(Shadow::kLineBytes) uint8_t chunk[kChunkBytes];

void transfer(Syscall call, int file, uint32_t offset, const void* memory, uint32_t size) {
  // The 64-bit offset takes an aligned register pair.
  const int32_t moved = syscall(call, file, memory, size, 0, offset, 0);
  if (moved != static_cast<int32_t>(size)) crash("The host has no memory for the DSP's copy of a mapping.");
}

bool lines_differ(const uint8_t* left, const uint8_t* right) {
  using Word [[gnu::may_alias]] = uint64_t;
  Word difference = 0;
  for (uint32_t i = 0; i < Shadow::kLineBytes / sizeof(Word); ++i) {
    difference |= reinterpret_cast<const Word*>(left)[i] ^ reinterpret_cast<const Word*>(right)[i];
  }
  return difference != 0;
}

}  // namespace

template <typename Action>
void Shadow::for_each_chunk(uintptr_t address, size_t size, Action action) const {
  if (data_ == nullptr || size == 0) return;
  const int64_t first = static_cast<int64_t>(address) - reinterpret_cast<uintptr_t>(data_);
  const int64_t end = first + size < size_ ? round_up(first + size, kLineBytes) : size_;
  for (int64_t offset = first < 0 ? 0 : round_down(first, kLineBytes); offset < end; offset += kChunkBytes) {
    action(offset, end - offset < kChunkBytes ? end - offset : kChunkBytes);
  }
}

void Shadow::fill(uint32_t offset, uint32_t size) const {
  transfer(Syscall::kPwrite, file_, copy_offset() + offset, chunk, size);
  transfer(Syscall::kPwrite, file_, clean_offset() + offset, chunk, size);
}

bool Shadow::create(int host_file, uint32_t host_offset, uint32_t size, Protection protection) {
  const Uncounted uncounted;
  host_file_ = host_file;
  host_offset_ = host_offset;
  size_ = round_up(size, kDspPageBytes);
  file_ = syscall(Syscall::kMemfdCreate, "shadow", 0);
  if (file_ < 0) return false;
  memset(chunk, kGarbage, kChunkBytes);
  for (uint32_t done = 0; done < size_; done += kChunkBytes)
    fill(done, size_ - done < kChunkBytes ? size_ - done : kChunkBytes);
  uint8_t* pages = map_pages(clean_offset(), protection, file_);
  if (pages == nullptr) {
    syscall(Syscall::kClose, file_);
    return false;
  }
  data_ = pages + copy_offset();
  return true;
}

void Shadow::destroy() {
  if (data_ == nullptr) return;
  unmap_pages(data_ - copy_offset(), clean_offset());
  syscall(Syscall::kClose, file_);
  data_ = nullptr;
}

void Shadow::flush(uintptr_t address, size_t size) const {
  for_each_chunk(address, size, [this](uint32_t offset, uint32_t bytes) {
    transfer(Syscall::kPread, file_, clean_offset() + offset, chunk, bytes);
    const uint8_t* lines = data_ + offset;
    for (uint32_t end = 0; end < bytes; end += kLineBytes) {
      const uint32_t dirty = end;
      while (end < bytes && lines_differ(lines + end, chunk + end)) end += kLineBytes;
      if (end == dirty) continue;
      // Read once, since another thread may be writing to the same lines.
      transfer(Syscall::kPread, file_, copy_offset() + offset + dirty, chunk + dirty, end - dirty);
      transfer(Syscall::kPwrite, host_file_, host_offset_ + offset + dirty, chunk + dirty, end - dirty);
      transfer(Syscall::kPwrite, file_, clean_offset() + offset + dirty, chunk + dirty, end - dirty);
    }
  });
}

void Shadow::invalidate(uintptr_t address, size_t size) const {
  for_each_chunk(address, size, [this](uint32_t offset, uint32_t bytes) {
    transfer(Syscall::kPread, host_file_, host_offset_ + offset, chunk, bytes);
    fill(offset, bytes);
  });
}

void Shadow::read(const void* from, uint32_t size, void* to, bool bypass) const {
  const uint32_t offset = static_cast<const uint8_t*>(from) - data_;
  transfer(Syscall::kPread, bypass ? host_file_ : file_, (bypass ? host_offset_ : copy_offset()) + offset, to, size);
}

}  // namespace hexane::sim
