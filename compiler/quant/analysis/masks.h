// An attention mask puts huge numbers among a tensor's own. They are no signal, and no encoding can hold both.
#pragma once

#include <functional>

#include "compiler/ir/graph.h"

namespace hexane {

// A score or a factor of this size may be a mask.
constexpr float kMaskSize = 900;
inline bool is_huge(float value) { return std::abs(value) >= kMaskSize; }

// The magnitude from which values are a mask's: huge, and far above all the others. Infinite if there are no such.
float mask_threshold(std::span<const float> values);

// Picks out the elements that count for neither signal nor noise: a mask's that were reproduced, and any whose expected
// value is not finite.
class Masked {
 public:
  explicit Masked(std::span<const float> expected)
      : threshold_(std::ranges::any_of(expected, is_huge) ? mask_threshold(expected) : INFINITY) {}

  bool operator()(double actual, double expected) const {
    constexpr double kTolerance = 0.01;
    return !std::isfinite(expected) ||
           (std::abs(expected) >= threshold_ && std::abs(actual / expected - 1) < kTolerance);
  }

 private:
  float threshold_;
};

// For each value, whether it may hold huge numbers that come from a constant or an input, rather than from a sum of
// products. `range_of` gives what the samples showed.
std::vector<bool> find_mask_holders(const Graph& graph, const std::function<Interval(ValueId)>& range_of);

}  // namespace hexane
