// The memory planner: fits blocks with lifetimes into one buffer, first fit. It serves VTCM and DDR alike.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <vector>

namespace hexane::hvx {

// From the time `first` to `last`, both included. A time is the position of a kernel call in its program.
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

  // The runs of taken bytes: each run's start, keyed by its end. Runs that touch are merged.
  using Extents = std::map<uint64_t, uint64_t>;

  explicit Arena(size_t duration);

  // The lowest offset at which the block is free throughout its life and ends within `limit`.
  std::optional<uint64_t> allocate(uint64_t size, Lifetime lifetime, uint64_t limit);

  Gap largest_gap(size_t time, uint64_t limit) const;

  // The end of the highest block.
  uint64_t size() const { return size_; }

 private:
  // A segment tree over time, so that neither a long life nor many blocks that live together are costly.
  struct Segment {
    Extents throughout;  // of the blocks whose lives span this segment, but not its parent
    Extents at_times;    // of those blocks, and of all in the segments below
  };

  // Visits the segments from the root down to the largest that lie inside the lifetime.
  void for_each_segment(Lifetime lifetime, const std::function<void(size_t segment, bool is_inside)>& visit) const;
  std::vector<const Extents*> taken_during(Lifetime lifetime) const;

  std::vector<Segment> tree_;  // the root is at 1, and the halves of segment i at 2i and 2i + 1
  uint64_t size_ = 0;
};

}  // namespace hexane::hvx
