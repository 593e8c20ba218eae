// A mask puts huge numbers among a tensor's own. They are no signal, and no encoding has room for both.
#pragma once

#include <bitset>
#include <functional>

#include "compiler/quant/calibration/histogram.h"

namespace hexane {

// A score or a factor of this size may be a mask.
constexpr float kMaskSize = 900;
inline bool is_huge(float value) { return std::abs(value) >= kMaskSize; }

// Which powers of two a tensor's magnitudes are near.
class Octaves {
 public:
  explicit Octaves(std::span<const float> values);
  explicit Octaves(const Distribution& distribution);

  // From which size on values are a mask's: they are huge, and far above all the others. Infinite if none is.
  float mask_size() const;

 private:
  void add(float value);

  std::bitset<256> used_;
};

// Tells the elements that count for neither signal nor noise: a mask's that have come through, and any that should not
// be finite.
class Masked {
 public:
  explicit Masked(std::span<const float> expected) : size_(Octaves(expected).mask_size()) {}

  bool operator()(double actual, double expected) const {
    constexpr double kTolerance = 0.01;
    return !std::isfinite(expected) || (std::abs(expected) >= size_ && std::abs(actual / expected - 1) < kTolerance);
  }

 private:
  float size_;
};

// For each value, whether it may hold huge numbers that come from a constant or an input, rather than from a sum of
// products. `range_of` gives what the samples showed.
std::vector<bool> find_mask_holders(const Graph& graph, const std::function<Interval(ValueId)>& range_of);

}  // namespace hexane
