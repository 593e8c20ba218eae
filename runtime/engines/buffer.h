// An app's memory that the DSP can read in place: allocated from the driver, or imported from another device.
#pragma once

#include <memory>
#include <span>

#include "runtime/engines/driver.h"

namespace hexane {

class DeviceBuffer {
 public:
  // Without a driver, as on the host, these two give memory that only the CPU reaches.
  static std::shared_ptr<DeviceBuffer> allocate(const Driver* driver, size_t bytes);
  // The whole of a dma-buf, or of any other file that can be mapped. The descriptor stays the caller's.
  static std::shared_ptr<DeviceBuffer> import(const Driver* driver, int fd);

  // The buffer in which this address lies. Null for any other memory.
  static std::shared_ptr<DeviceBuffer> holding(const void* address);

  DeviceBuffer(const DeviceBuffer&) = delete;
  ~DeviceBuffer();

  std::span<uint8_t> bytes() const { return bytes_; }
  int fd() const { return fd_; }  // -1 if it has none
  bool is_writable() const { return is_writable_; }
  bool is_shared_with(const Driver* driver) const { return driver_ != nullptr && driver_ == driver; }

  // While one lives, the CPU may use a buffer that another device has written or will read.
  class CpuAccess {
   public:
    CpuAccess(std::shared_ptr<DeviceBuffer> buffer, bool writes);
    CpuAccess(const CpuAccess&) = delete;
    ~CpuAccess();

   private:
    std::shared_ptr<DeviceBuffer> buffer_;
    bool writes_;
  };

 private:
  DeviceBuffer() = default;
  static std::shared_ptr<DeviceBuffer> listed(std::shared_ptr<DeviceBuffer> buffer);

  const Driver* driver_ = nullptr;  // that knows of it
  std::shared_ptr<uint8_t> memory_;
  std::span<uint8_t> bytes_;
  int fd_ = -1;
  bool is_imported_ = false;
  bool is_writable_ = true;
};

}  // namespace hexane
