// Memory that both the host and QEMU can map.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "sim/file.h"

namespace hexane::sim {

// A range of a file in memory. Copies share the file.
class SharedMemory {
 public:
  // Zeros, placed as near to the end of QEMU's last page as `alignment` allows, so that an overrun faults.
  SharedMemory(size_t size, uint32_t alignment);
  // Pages that someone else has mapped from the start of this file.
  SharedMemory(uint8_t* pages, size_t size, int fd);

  SharedMemory slice(size_t offset, size_t size) const;

  uint8_t* data() const { return pages_.get() + offset_; }
  size_t size() const { return size_; }
  int fd() const { return file_->fd(); }
  size_t file_offset() const { return offset_; }

 private:
  std::shared_ptr<File> file_;
  std::shared_ptr<uint8_t> pages_;
  size_t offset_;
  size_t size_;
};

}  // namespace hexane::sim
