#include "runtime/engines/buffer.h"

#include <map>
#include <mutex>

#include "dsp/wire/memory.h"
#include "runtime/base/native.h"

namespace hexane {
namespace {

struct LiveBuffers {
  std::mutex mutex;
  std::map<const uint8_t*, std::weak_ptr<DeviceBuffer>> by_start;
};

// Never destroyed, since a static destructor may still free a buffer.
LiveBuffers& live_buffers() {
  static auto& all = *new LiveBuffers;
  return all;
}

void check_buffer_size(size_t bytes) {
  if (bytes == 0 || bytes > wire::kMaxBufferBytes)
    fail(Code::kUsage, "a buffer has from 1 byte to {}, not {}", format_bytes(wire::kMaxBufferBytes), bytes);
}

}  // namespace

std::shared_ptr<DeviceBuffer> DeviceBuffer::allocate(const Driver* driver, size_t bytes) {
  check_buffer_size(bytes);
  std::shared_ptr<DeviceBuffer> buffer(new DeviceBuffer);
  buffer->driver_ = driver;
  if (driver == nullptr) {
    buffer->memory_.reset(new uint8_t[bytes](), std::default_delete<uint8_t[]>());
  } else {
    void* const data = driver->rpcmem_alloc(fastrpc::kSystemHeap, fastrpc::kCachedMemory, static_cast<int>(bytes));
    if (data == nullptr) fail("cannot allocate {} of memory to share with the DSP", format_bytes(bytes));
    buffer->memory_.reset(static_cast<uint8_t*>(data), driver->rpcmem_free);
    buffer->fd_ = driver->rpcmem_to_fd(data);
  }
  buffer->bytes_ = {buffer->memory_.get(), bytes};
  return listed(std::move(buffer));
}

std::shared_ptr<DeviceBuffer> DeviceBuffer::import(const Driver* driver, int fd) {
  native::SharedFile file = native::map_descriptor(fd);
  check_buffer_size(file.size);
  std::shared_ptr<DeviceBuffer> buffer(new DeviceBuffer);
  buffer->bytes_ = {file.memory.get(), file.size};
  buffer->memory_ = std::move(file.memory);
  buffer->fd_ = file.fd;
  buffer->is_imported_ = true;
  buffer->is_writable_ = file.is_writable;
  // A device's driver takes only a dma-buf, so frames in any other file are copied. The simulator has no dma-buf.
  const bool is_dma_buf = native::sync_for_cpu(file.fd, false, true) && native::sync_for_cpu(file.fd, false, false);
  if (driver != nullptr && driver->remote_register_buf != nullptr &&
      (is_dma_buf || driver->hexane_sim_set_chip != nullptr)) {
    buffer->driver_ = driver;
    driver->remote_register_buf(buffer->bytes_.data(), static_cast<int>(file.size), file.fd);
  }
  return listed(std::move(buffer));
}

std::shared_ptr<DeviceBuffer> DeviceBuffer::listed(std::shared_ptr<DeviceBuffer> buffer) {
  const std::lock_guard lock(live_buffers().mutex);
  live_buffers().by_start[buffer->bytes_.data()] = buffer;
  return buffer;
}

std::shared_ptr<DeviceBuffer> DeviceBuffer::holding(const void* address) {
  const auto* const byte = static_cast<const uint8_t*>(address);
  std::shared_ptr<DeviceBuffer> buffer;  // outlives the lock, which its destructor takes
  const std::lock_guard lock(live_buffers().mutex);
  const auto after = live_buffers().by_start.upper_bound(byte);
  if (after != live_buffers().by_start.begin()) buffer = std::prev(after)->second.lock();
  return buffer && std::less()(byte, std::to_address(buffer->bytes_.end())) ? buffer : nullptr;
}

DeviceBuffer::~DeviceBuffer() {
  if (is_imported_ && driver_ != nullptr)
    driver_->remote_register_buf(bytes_.data(), static_cast<int>(bytes_.size()), fastrpc::kNoFd);
  const std::lock_guard lock(live_buffers().mutex);
  live_buffers().by_start.erase(bytes_.data());
}

DeviceBuffer::CpuAccess::CpuAccess(std::shared_ptr<DeviceBuffer> buffer, bool writes)
    : buffer_(std::move(buffer)), writes_(writes) {
  if (buffer_->fd_ >= 0) native::sync_for_cpu(buffer_->fd_, writes_, true);
}

DeviceBuffer::CpuAccess::~CpuAccess() {
  if (buffer_->fd_ >= 0) native::sync_for_cpu(buffer_->fd_, writes_, false);
}

}  // namespace hexane
