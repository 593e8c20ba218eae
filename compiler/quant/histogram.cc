#include "compiler/quant/histogram.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/base/error.h"

namespace hexane {
namespace {

constexpr int kDroppedBits = 17;
constexpr uint32_t kBins = 1U << (32 - kDroppedBits);

uint32_t bin_of(float value) { return std::bit_cast<uint32_t>(value) >> kDroppedBits; }

float middle_of(uint32_t bin) { return std::bit_cast<float>(bin << kDroppedBits | 1U << (kDroppedBits - 1)); }

// Zero is always exact, since padding reads as it.
Encoding covering(double low, double high, int bits) {
  constexpr double kSmallestScale = 1e-12;  // leaves room for products of scales
  const double steps = (1 << bits) - 1;
  const double scale = high > low ? std::max((high - low) / steps, kSmallestScale) : 1 / steps;
  return {{static_cast<float>(scale)}, static_cast<int>(std::lround(-low / scale)), bits};
}

struct Bin {
  double value;
  double count;
};

double squared_error(const std::vector<Bin>& bins, const Encoding& encoding) {
  const double scale = encoding.scale();
  const double low = -encoding.zero_point * scale;
  const double high = low + ((1 << encoding.bits) - 1) * scale;
  double total = 0;
  for (const auto [value, count] : bins) {
    const double clipped = value - std::clamp(value, low, high);
    const double rounded = std::abs(value) < scale / 2 ? value * value : scale * scale / 12;
    total += count * std::max(clipped * clipped, rounded);
  }
  return total;
}

}  // namespace

void Histogram::add(std::span<const float> values) {
  counts_.resize(kBins);
  float low = min_;
  float high = max_;
  uint64_t zeros = 0;
  for (const float value : values) {
    low = std::min(low, value);
    high = std::max(high, value);
    // Zeros have no error. After a Relu they are half of all values, so they go to many unused bins rather than
    // queue on one counter.
    ++counts_[value == 0 ? zeros++ % 64 : bin_of(value)];
  }
  min_ = low;
  max_ = high;
  for (const float infinity : {INFINITY, -INFINITY}) {
    const std::span special = std::span(counts_).subspan(bin_of(infinity), 1U << (23 - kDroppedBits));
    if (std::ranges::max(special) > 0)
      fail(
          "it has infinities or NaNs, which cannot be quantised; if the model makes them on purpose, use --quant fp16 "
          "or --engine cpu");
  }
}

Encoding Histogram::full_range(int bits) const { return covering(min_, max_, bits); }

Encoding Histogram::least_error(int bits) const {
  constexpr int kCandidates = 96;
  constexpr double kShrink = 0.97;  // down to a twentieth of the full range
  std::vector<Bin> bins;
  for (uint32_t bin = 0; bin < counts_.size(); ++bin) {
    if (counts_[bin] > 0) bins.push_back({std::clamp(middle_of(bin), min_, max_), static_cast<double>(counts_[bin])});
  }

  // The two ends barely interact, so each is searched with the other fixed, twice over.
  const std::array<double, 2> extremes{min_, max_};
  std::array<double, 2> best = extremes;
  double least = squared_error(bins, full_range(bits));
  for (const size_t end : {1, 0, 1, 0}) {
    std::array<double, 2> candidate = best;
    candidate[end] = extremes[end];
    for (int i = 0; i < kCandidates && extremes[end] != 0; ++i, candidate[end] *= kShrink) {
      const double error = squared_error(bins, covering(candidate[0], candidate[1], bits));
      if (error < least) {
        least = error;
        best = candidate;
      }
    }
  }
  return covering(best[0], best[1], bits);
}

}  // namespace hexane
