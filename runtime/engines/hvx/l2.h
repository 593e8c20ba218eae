// What the DSP's L2 cache keeps, for counting the bytes that are read from DDR again. Its size and ways are assumed,
// and are those of bench/cache_model.cc.
#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "dsp/wire/memory.h"

namespace hexane::hvx {

class L2 {
 public:
  static constexpr uint64_t kSets = 512;
  static constexpr uint64_t kWays = 8;
  static constexpr uint64_t kBytes = kSets * kWays * wire::kVectorBytes;

  // Whether so many runs of vectors, `pitch` vectors apart, stay until they are read again. At a pitch with many
  // factors of two, they crowd into a few sets.
  static bool keeps(uint64_t runs, uint64_t vectors, uint64_t pitch) {
    const uint64_t period = std::gcd(pitch, kSets);
    return runs * vectors <= kWays * (kSets / period) * std::min(vectors, period);
  }

  // The bytes that come from DDR when a command reads these filters: none if they are still there from the last band.
  uint64_t read_filters(wire::Address start, uint64_t bytes) {
    const bool kept = start.buffer == filters_.buffer && start.offset == filters_.offset && bytes + others_ <= kBytes;
    filters_ = start;
    others_ = 0;
    last_read_ = kept ? 0 : bytes;
    return last_read_;
  }

  // After each command, with all the bytes that it read and wrote in DDR.
  void pass(uint64_t bytes) { others_ += bytes - std::exchange(last_read_, 0); }

 private:
  wire::Address filters_ = {wire::kVtcm, 0};  // the last that were read
  uint64_t last_read_ = 0;                    // of those, by the current command
  uint64_t others_ = 0;                       // bytes that have gone through the cache since
};

}  // namespace hexane::hvx
