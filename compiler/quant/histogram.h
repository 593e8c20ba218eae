#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/graph/graph.h"

namespace hexane {

// The distribution of a tensor's values. Its bins are the leading bits of a float, so it needs no range in advance,
// resolves every magnitude to 1%, and never grows.
class Histogram {
 public:
  // Fails for a value that is not finite.
  void add(std::span<const float> values);

  // The unsigned encoding that holds every value seen.
  Encoding full_range(int bits) const;

  // The unsigned encoding with the least squared error, which may clip rare values to round the others less.
  Encoding least_error(int bits) const;

 private:
  std::vector<uint64_t> counts_;
  float min_ = 0;
  float max_ = 0;
};

}  // namespace hexane
