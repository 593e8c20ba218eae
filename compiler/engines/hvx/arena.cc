#include "compiler/engines/hvx/arena.h"

#include <algorithm>
#include <bit>

namespace hexane::hvx {
namespace {

using Extents = Arena::Extents;

void add_extent(Extents& extents, uint64_t start, uint64_t end) {
  for (auto next = extents.lower_bound(start); next != extents.end() && next->second <= end;) {
    start = std::min(start, next->second);
    end = std::max(end, next->first);
    next = extents.erase(next);
  }
  extents.emplace(end, start);
}

// The first gap from `offset` on that has `size` bytes free in all the sets. The last gap runs to UINT64_MAX.
Arena::Gap first_gap(const std::vector<const Extents*>& sets, uint64_t offset, uint64_t size) {
  for (;;) {
    const uint64_t start = offset;
    uint64_t end = UINT64_MAX;
    for (const Extents* extents : sets) {
      auto next = extents->upper_bound(offset);
      for (; next != extents->end() && next->second < offset + size; ++next) offset = next->first;
      if (next != extents->end()) end = std::min(end, next->second);
    }
    if (offset == start) return {start, end - start};
  }
}

}  // namespace

Arena::Arena(size_t duration) : tree_(2 * std::bit_ceil(duration)) {}

void Arena::for_each_segment(Lifetime lifetime, const std::function<void(size_t, bool)>& visit) const {
  const auto descend = [&](const auto& self, size_t segment, Lifetime times) -> void {
    if (times.last < lifetime.first || lifetime.last < times.first) return;
    const bool is_inside = lifetime.first <= times.first && times.last <= lifetime.last;
    visit(segment, is_inside);
    if (is_inside) return;
    const size_t middle = (times.first + times.last) / 2;
    self(self, 2 * segment, Lifetime{times.first, middle});
    self(self, 2 * segment + 1, Lifetime{middle + 1, times.last});
  };
  descend(descend, 1, {0, tree_.size() / 2 - 1});
}

std::vector<const Extents*> Arena::taken_during(Lifetime lifetime) const {
  std::vector<const Extents*> sets;
  for_each_segment(lifetime, [&](size_t segment, bool is_inside) {
    sets.push_back(is_inside ? &tree_[segment].at_times : &tree_[segment].throughout);
  });
  return sets;
}

std::optional<uint64_t> Arena::allocate(uint64_t size, Lifetime lifetime, uint64_t limit) {
  const uint64_t offset = first_gap(taken_during(lifetime), 0, size).offset;
  if (offset + size > limit) return std::nullopt;
  for_each_segment(lifetime, [&](size_t segment, bool is_inside) {
    add_extent(tree_[segment].at_times, offset, offset + size);
    if (is_inside) add_extent(tree_[segment].throughout, offset, offset + size);
  });
  size_ = std::max(size_, offset + size);
  return offset;
}

Arena::Gap Arena::largest_gap(size_t time, uint64_t limit) const {
  const std::vector<const Extents*> sets = taken_during({time, time});
  Gap largest{0, 0};
  for (uint64_t offset = 0; offset < limit;) {
    Gap gap = first_gap(sets, offset, largest.size + 1);
    if (gap.offset >= limit) break;
    gap.size = std::min(gap.size, limit - gap.offset);
    if (gap.size > largest.size) largest = gap;
    offset = gap.offset + gap.size;
  }
  return largest;
}

}  // namespace hexane::hvx
