// Disjoint sets of the numbers below a count. Each set is represented by one of its members.
#pragma once

#include <numeric>
#include <vector>

namespace hexane {

class UnionFind {
 public:
  explicit UnionFind(size_t count) : parents_(count) { std::iota(parents_.begin(), parents_.end(), 0); }

  size_t of(size_t member) {
    while (parents_[member] != member) member = parents_[member] = parents_[parents_[member]];
    return member;
  }

  // The union keeps the representative of the second's set.
  void unite(size_t first, size_t second) { parents_[of(first)] = of(second); }

 private:
  std::vector<size_t> parents_;
};

}  // namespace hexane
