// What each integer value can be, whatever the inputs. The engine has 32 bits, so it computes on int64 only where this
// proves that they are enough.
#pragma once

#include <cmath>

#include "compiler/ir/graph.h"

namespace hexane::hvx {

// The types that are held in kWordQuant.
constexpr bool is_index_type(DataType type) { return type == DataType::kInt32 || type == DataType::kInt64; }

struct IntegerRange {
  double low = -INFINITY;
  double high = INFINITY;

  bool fits_word() const { return low >= INT32_MIN && high <= INT32_MAX; }
  double reach() const { return std::max(-low, high); }
};

// By value. A float's is unbounded.
std::vector<IntegerRange> find_integer_ranges(const Graph& graph);

}  // namespace hexane::hvx
