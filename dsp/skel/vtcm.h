#pragma once

#include <stdint.h>

#include "dsp/abi/os.h"
#include "dsp/wire/memory.h"

namespace hexane::skel {

// VTCM for the length of one call, so that other users of the DSP can have it in between. When the whole amount is not
// to be had, ordinary memory stands in: slower, with the same results. It also asks for up to `spare` bytes more, which
// it can do without.
class Vtcm {
 public:
  explicit Vtcm(uint32_t bytes, uint32_t spare = 0) {
    if (bytes + spare > 0 && !acquire(bytes, spare) && bytes > 0) data_ = __wrap_memalign(wire::kVectorBytes, bytes);
  }

  ~Vtcm() {
    if (grant_ != 0) {
      compute_resource_release(grant_);
    } else if (data_ != nullptr) {
      __wrap_free(data_);
    }
  }

  Vtcm(const Vtcm&) = delete;
  Vtcm& operator=(const Vtcm&) = delete;

  uint8_t* data() const { return static_cast<uint8_t*>(data_) + spare_.size; }
  bool granted() const { return grant_ != 0; }
  wire::Memory::Region spare() const { return spare_; }

 private:
  // Long enough for another model's frame to finish, and no longer than running without VTCM might cost.
  static constexpr uint32_t kPatienceUs = 20'000;
  static constexpr uint32_t kPageBytes = 4096;

  bool acquire(uint32_t bytes, uint32_t spare) {
    bytes = wire::ceil_div(bytes, kPageBytes) * kPageBytes;
    uint32_t total = 0;
    if (compute_resource_query_VTCM(0, &total, nullptr, nullptr, nullptr) != 0) total = bytes;
    if (total < bytes || total == 0) return false;
    const uint32_t wanted = total - bytes < spare ? total : bytes + spare / kPageBytes * kPageBytes;

    os::ResourceAttributes attributes;
    compute_resource_attr_init(&attributes);
    compute_resource_attr_set_vtcm_param_v2(&attributes, wanted, /*min_page_bytes=*/0, bytes > 0 ? bytes : kPageBytes);
    grant_ = compute_resource_acquire(&attributes, kPatienceUs);
    if (grant_ == 0) return false;

    uint32_t granted_bytes = 0;
    if (compute_resource_attr_get_vtcm_ptr_v2(&attributes, &data_, &granted_bytes) == 0 && granted_bytes >= bytes) {
      spare_ = {static_cast<uint8_t*>(data_), (granted_bytes - bytes) / kPageBytes * kPageBytes};
      return true;
    }
    compute_resource_release(grant_);
    grant_ = 0;
    data_ = nullptr;
    return false;
  }

  void* data_ = nullptr;
  uint32_t grant_ = 0;
  wire::Memory::Region spare_ = {};
};

}  // namespace hexane::skel
