// Fits blocks with lifetimes into one buffer. It knows nothing of graphs, and serves VTCM and DDR alike.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace hexane::hvx {

// The steps from `first` to `last`, both included.
struct Lifetime {
  size_t first;
  size_t last;
};

class Arena {
 public:
  struct Gap {
    uint64_t offset;
    uint64_t size;
  };

  explicit Arena(size_t steps) : taken_(steps) {}

  // The lowest offset at which the block is free throughout its life and ends within `limit`.
  std::optional<uint64_t> allocate(uint64_t size, Lifetime lifetime, uint64_t limit);

  Gap largest_gap(size_t step, uint64_t limit) const;

  // The end of the highest block.
  uint64_t size() const { return size_; }

 private:
  std::vector<Gap> gaps(Lifetime lifetime, uint64_t limit) const;

  std::vector<std::map<uint64_t, uint64_t>> taken_;  // at each step: where blocks start and end
  uint64_t size_ = 0;
};

}  // namespace hexane::hvx
