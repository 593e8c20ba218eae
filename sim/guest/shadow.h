// The DSP's own copy of memory that is mapped by fd. It behaves as a cache that holds every line, starts out stale
// and never evicts, so only cache maintenance moves data between the host and the skel.
#pragma once

#include "sim/protocol.h"

namespace hexane::sim {

// Only `read` is thread-safe, even across objects.
class Shadow {
 public:
  static constexpr uint32_t kLineBytes = 128;

  bool create(int host_file, uint32_t host_offset, uint32_t size, Protection protection);
  void destroy();

  // Null unless it has been created.
  uint8_t* data() const { return data_; }

  // Both act on the lines of this copy that the range touches, if any.
  void flush(uintptr_t address, size_t size) const;
  void invalidate(uintptr_t address, size_t size) const;

  // Copies part of this copy or, to bypass the cache, the same part of the host's memory.
  void read(const void* from, uint32_t size, void* to, bool bypass) const;

 private:
  template <typename Action>
  void for_each_chunk(uintptr_t address, size_t size, Action action) const;
  void fill(uint32_t offset, uint32_t size) const;

  // The file holds padding, the skel's copy, and then each line as it was when last clean.
  uint32_t copy_offset() const { return clean_offset() - size_; }
  uint32_t clean_offset() const { return round_up(size_, kQemuPageBytes); }

  uint8_t* data_ = nullptr;
  uint32_t size_ = 0;
  int file_ = 0;
  int host_file_ = 0;
  uint32_t host_offset_ = 0;
};

}  // namespace hexane::sim
