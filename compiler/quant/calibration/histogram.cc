#include "compiler/quant/calibration/histogram.h"

#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "runtime/base/error.h"

namespace hexane {
namespace {

constexpr int kDroppedBits = 17;
constexpr uint32_t kBins = 1U << (32 - kDroppedBits);

// Zeros have no error. After a Relu they are half of all values, so they go to this many unused bins rather than queue
// on one counter.
constexpr uint32_t kZeroBins = 16;

uint32_t bin_of(float value) { return std::bit_cast<uint32_t>(value) >> kDroppedBits; }

float middle_of(uint32_t bin) {
  const auto start = std::bit_cast<float>(bin << kDroppedBits);
  return std::isinf(start) ? start : std::bit_cast<float>(bin << kDroppedBits | 1U << (kDroppedBits - 1));
}

// The encoding that spans this range. Zero is always exact, since padding reads as zero.
Encoding covering(double low, double high, int bits) {
  constexpr double kSmallestScale = 1e-12;  // leaves room for products of scales
  const double steps = (1 << bits) - 1;
  const double scale = high > low ? std::max((high - low) / steps, kSmallestScale) : 1 / steps;
  return {{static_cast<float>(scale)}, static_cast<int>(std::lround(-low / scale)), bits};
}

double squared_error(const std::vector<Distribution::Bin>& bins, const Encoding& encoding) {
  const double scale = encoding.scale();
  const double low = -encoding.zero_point * scale;
  const double high = low + ((1 << encoding.bits) - 1) * scale;
  double total = 0;
  for (const auto [value, share] : bins) {
    const double clipped = value - std::clamp(value, low, high);
    const double rounded = std::abs(value) < scale / 2 ? value * value : scale * scale / 12;
    total += share * std::max(clipped * clipped, rounded);
  }
  return total;
}

// Whether so many steps of a float scale come to exactly each whole number. With a power of two they always do.
bool gives_whole_numbers(int steps_in_one, int largest) {
  const float scale = 1 / static_cast<float>(steps_in_one);
  for (int number = 1; number <= largest; ++number) {
    if (static_cast<float>(number * steps_in_one) * scale != static_cast<float>(number)) return false;
  }
  return true;
}

Interval extremes_of(std::span<const float> values) {
  float low = INFINITY;
  float high = -INFINITY;
  for (const float value : values) {
    low = std::min(low, value);
    high = std::max(high, value);
  }
  return {low, high};
}

}  // namespace

Encoding Distribution::full_range(int bits) const {
  if (!fits_exactly(bits)) return covering(range.low, range.high, bits);
  const auto low = static_cast<int>(std::floor(range.low));
  const auto high = static_cast<int>(std::ceil(range.high));
  int steps_in_one = ((1 << bits) - 1) / std::max(high - low, 1);
  while (!gives_whole_numbers(steps_in_one, std::max(high, -low))) --steps_in_one;
  return {{1 / static_cast<float>(steps_in_one)}, -low * steps_in_one, bits};
}

Encoding Distribution::least_error(int bits) const {
  if (fits_exactly(bits)) return full_range(bits);
  constexpr int kCandidates = 200;
  constexpr double kShrink = 0.97;  // down to a 400th of the full range

  // The two ends barely interact, so each is searched with the other fixed, twice over.
  const std::array<double, 2> extremes{range.low, range.high};
  std::array<double, 2> best = extremes;
  double least = squared_error(bins, full_range(bits));
  for (const size_t end : {1, 0, 1, 0}) {
    std::array<double, 2> candidate = best;
    candidate[end] = extremes[end];
    for (int i = 0; i < kCandidates && extremes[end] != 0; ++i, candidate[end] *= kShrink) {
      const double error = squared_error(bins, covering(candidate[0], candidate[1], bits));
      if (error > 2 * least && std::abs(candidate[end]) < std::abs(best[end])) break;
      if (error < least) {
        least = error;
        best = candidate;
      }
    }
  }
  return covering(best[0], best[1], bits);
}

Encoding Distribution::least_relative_error(int bits) const {
  constexpr double kOrdinary = 16;  // values up to this many times the mean magnitude count in full
  double magnitude = 0;
  for (const auto [value, share] : bins) magnitude += share * std::abs(value);
  Distribution weighted = *this;
  for (auto& [value, share] : weighted.bins) share /= value * value + std::pow(kOrdinary * magnitude, 2);
  return weighted.least_error(bits);
}

double Distribution::relative_noise(const Encoding& encoding) const {
  double magnitude = 0;
  double nonzero = 0;
  for (const auto [value, share] : bins) {
    magnitude += share * std::abs(value);
    nonzero += share;
  }
  if (magnitude == 0 || fits_exactly(encoding.bits)) return 0;
  return squared_error(bins, encoding) * nonzero / (magnitude * magnitude);
}

// Counting is slow, and a large tensor's bulk is as well known from a share of it. So of the blocks that have no value
// in the outer half of the range, one in kOneIn is counted, with that weight. The tails, which decide on clipping, are
// counted exactly.
void Histogram::add(std::span<const float> values) {
  constexpr size_t kBlock = 16;
  constexpr size_t kLarge = 1 << 15;
  constexpr uint64_t kOneIn = 13;  // a prime, so as not to fall in step with rows
  if (extremes_.size() < kEnoughSamples && !values.empty()) extremes_.push_back(extremes_of(values));
  total_ += values.size();
  is_whole_ = is_whole_ && std::ranges::all_of(values, [](float value) { return value == std::trunc(value); });

  // This tensor's own counts are dense, for speed. Its bins are listed, so that a small one need not visit them all.
  std::array<uint32_t, kBins> counts{};
  std::vector<uint16_t> bins(std::min<size_t>(values.size(), kBins));
  size_t listed = 0;
  bool has_nans = false;
  float low = min_;
  float high = max_;
  for (size_t start = 0; start < values.size(); start += kBlock) {
    const std::span block = values.subspan(start, std::min(kBlock, values.size() - start));
    uint32_t weight = 1;
    if (values.size() >= kLarge && block.size() == kBlock) {
      int inside = 0;
#pragma omp simd reduction(+ : inside)
      for (size_t i = 0; i < kBlock; ++i)
        inside += static_cast<int>(block[i] >= low / 2) & static_cast<int>(block[i] <= high / 2);
      if (inside == kBlock && ++ordinary_blocks_ % kOneIn != 0) continue;
      if (inside == kBlock) weight = kOneIn;
    }
    for (size_t i = 0; i < block.size(); ++i) {
      const float value = block[i];
      has_nans |= std::isnan(value);
      low = std::min(low, value);
      high = std::max(high, value);
      const uint32_t bin = value == 0 ? i % kZeroBins : bin_of(value);
      if (counts[bin] == 0) [[unlikely]]
        bins[listed++] = bin;
      counts[bin] += weight;
    }
  }
  min_ = low;
  max_ = high;
  has_nans_ |= has_nans;
  for (Count& known : counts_) known.count += std::exchange(counts[known.bin], 0);
  for (const uint16_t bin : std::span(bins).first(listed)) {
    if (bin >= kZeroBins && counts[bin] > 0) counts_.push_back({bin, counts[bin]});
  }
}

Distribution Histogram::within(Interval limits) const {
  Distribution result{{}, {limits.clamp(min_), limits.clamp(max_)}, is_whole_};
  if (!is_finite_within(limits)) fail("it has infinities or NaNs, which cannot be quantised");
  std::vector<Count> sorted = counts_;
  std::ranges::sort(sorted, {}, &Count::bin);
  for (const auto& [bin, count] : sorted) {
    const double value = result.range.clamp(middle_of(bin));
    if (value != 0) result.bins.push_back({value, static_cast<double>(count) / static_cast<double>(total_)});
  }
  return result;
}

}  // namespace hexane
