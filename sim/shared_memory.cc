#include "sim/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "sim/failure.h"
#include "sim/protocol.h"

namespace hexane::sim {

SharedMemory::SharedMemory(size_t size, uint32_t alignment)
    : file_(std::make_shared<File>(memfd_create("hexane-sim", MFD_CLOEXEC), "memfd_create")), size_(size) {
  // Offsets must fit the DSP's 32 bits.
  constexpr size_t kMaxBytes = UINT32_MAX - kQemuPageBytes;
  const size_t file_size = round_up(size, kQemuPageBytes);
  const bool sized = size <= kMaxBytes && ftruncate(fd(), static_cast<off_t>(file_size)) == 0;
  void* pages = sized ? mmap(nullptr, file_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd(), 0) : MAP_FAILED;
  if (pages == MAP_FAILED) throw Failure(fastrpc::kNoMemory, "Cannot allocate {} bytes to share with the DSP.", size);
  pages_.reset(static_cast<uint8_t*>(pages), [file_size](uint8_t* mapped) { munmap(mapped, file_size); });
  offset_ = round_down(file_size - size, alignment);
}

SharedMemory::SharedMemory(uint8_t* pages, size_t size, int fd)
    : file_(std::make_shared<File>(fcntl(fd, F_DUPFD_CLOEXEC, 0), "fcntl")),
      pages_(pages, [](uint8_t*) {}),
      offset_(0),
      size_(size) {}

SharedMemory SharedMemory::slice(size_t offset, size_t size) const {
  SharedMemory part = *this;
  part.offset_ += offset;
  part.size_ = size;
  return part;
}

}  // namespace hexane::sim
