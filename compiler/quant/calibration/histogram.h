// What the samples show of one value, and the encodings that suit it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/ir/graph.h"

namespace hexane {

// This many samples are taken to show a value's whole range.
constexpr size_t kEnoughSamples = 512;

// A tensor's values, in the form from which encodings are chosen.
struct Distribution {
  struct Bin {
    double value;
    double share;
  };
  std::vector<Bin> bins;  // but for zero, which every encoding holds
  Interval range;         // includes zero
  bool is_whole;          // they are all integers

  bool fits_exactly(int bits) const { return is_whole && std::ceil(range.high) - std::floor(range.low) < 1 << bits; }

  // Min-max calibration: the unsigned encoding that holds the range, and integers exactly if it can.
  Encoding full_range(int bits) const;

  // MSE calibration: the unsigned encoding with the least squared error, which may clip rare values to round the others
  // less.
  Encoding least_error(int bits) const;

  // The same, with each error taken relative to its value if that is above a typical one. This gives up far outliers.
  Encoding least_relative_error(int bits) const;

  // The mean squared error over the square of a typical value. Unlike a variance, that is not swayed by outliers.
  double relative_noise(const Encoding& encoding) const;
};

// A histogram whose bins are the leading bits of a float. So it needs no range in advance, resolves every magnitude to
// 1%, and stays small.
class Histogram {
 public:
  Histogram() = default;
  explicit Histogram(std::span<const float> values) { add(values); }

  void add(std::span<const float> values);

  Interval range() const { return {min_, max_}; }
  bool is_whole() const { return is_whole_; }
  // Of each tensor, up to kEnoughSamples.
  std::span<const Interval> extremes() const { return extremes_; }
  bool is_finite_within(Interval limits = {}) const {
    return !has_nans_ && std::isfinite(limits.clamp(max_) - limits.clamp(min_));
  }

  // With the values clamped. They must be finite within the limits.
  Distribution within(Interval limits = {}) const;

 private:
  struct Count {
    uint16_t bin;
    uint64_t count;
  };

  std::vector<Count> counts_;  // only of the bins that have values, since a model has a histogram for each node
  std::vector<Interval> extremes_;
  uint64_t total_ = 0;
  uint64_t ordinary_blocks_ = 0;
  float min_ = 0;
  float max_ = 0;
  bool is_whole_ = true;
  bool has_nans_ = false;
};

}  // namespace hexane
