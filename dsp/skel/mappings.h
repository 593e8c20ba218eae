#pragma once

#include <stdint.h>

#include "dsp/abi/os.h"
#include "dsp/wire/protocol.h"

namespace hexane::skel {

// Host memory that stays mapped between calls. The system checks each size when it maps, so these can be trusted.
class Mappings {
 public:
  bool attach(wire::Mapping mapping) {
    if (mapping.size == 0 || mapping.size > wire::kMaxBufferBytes || count_ == wire::kMaxMappings) return false;
    void* data = HAP_mmap(nullptr, static_cast<int>(mapping.size), os::kReadWrite, 0, mapping.fd, 0);
    if (data == nullptr || data == reinterpret_cast<void*>(-1)) return false;
    entries_[count_] = {mapping.fd, {static_cast<uint8_t*>(data), mapping.size}};
    clean(entries_[count_++].region);  // the DSP may still cache what these pages held before
    return true;
  }

  void detach(int32_t fd) {
    for (uint32_t i = 0; i < count_; ++i) {
      if (entries_[i].fd != fd) continue;
      clean(entries_[i].region);  // a dirty line written back later would damage the pages' next owner
      HAP_munmap(entries_[i].region.data, static_cast<int>(entries_[i].region.size));
      entries_[i] = entries_[--count_];
      return;
    }
  }

  void detach_all() {
    while (count_ > 0) detach(entries_[0].fd);
  }

  // Empty for an unknown fd, so that no program that uses it runs.
  wire::Memory::Region find(int32_t fd) const {
    for (uint32_t i = 0; i < count_; ++i) {
      if (entries_[i].fd == fd) return entries_[i].region;
    }
    return {};
  }

 private:
  struct Entry {
    int32_t fd;
    wire::Memory::Region region;
  };

  static void clean(wire::Memory::Region region) {
    qurt_mem_cache_clean(reinterpret_cast<uintptr_t>(region.data), region.size, os::kFlushAndInvalidate,
                         os::kDataCache);
  }

  Entry entries_[wire::kMaxMappings] = {};
  uint32_t count_ = 0;
};

}  // namespace hexane::skel
