#include "compiler/engines/hvx/arena.h"

#include <algorithm>

namespace hexane::hvx {

std::vector<Arena::Gap> Arena::gaps(Lifetime lifetime, uint64_t limit) const {
  std::map<uint64_t, uint64_t> blocks{{limit, limit}};
  for (size_t step = lifetime.first; step <= lifetime.last; ++step) {
    for (const auto& [start, end] : taken_[step]) blocks[start] = std::max(blocks[start], end);
  }
  std::vector<Gap> result;
  uint64_t free_from = 0;
  for (const auto& [start, end] : blocks) {
    if (start > free_from && start <= limit) result.push_back({free_from, start - free_from});
    free_from = std::max(free_from, end);
  }
  return result;
}

std::optional<uint64_t> Arena::allocate(uint64_t size, Lifetime lifetime, uint64_t limit) {
  for (const Gap& gap : gaps(lifetime, limit)) {
    if (gap.size < size) continue;
    for (size_t step = lifetime.first; step <= lifetime.last; ++step) taken_[step][gap.offset] = gap.offset + size;
    size_ = std::max(size_, gap.offset + size);
    return gap.offset;
  }
  return std::nullopt;
}

Arena::Gap Arena::largest_gap(size_t step, uint64_t limit) const {
  const std::vector<Gap> all = gaps({step, step}, limit);
  return all.empty() ? Gap{0, 0} : std::ranges::max(all, {}, &Gap::size);
}

}  // namespace hexane::hvx
