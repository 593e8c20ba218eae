#include "compiler/quant/calibration/headroom.h"

#include <numeric>

namespace hexane {
namespace {

// The root mean square of the distances from a centre.
double deviation(std::span<const double> values, double centre) {
  double squares = 0;
  for (const double value : values) squares += (value - centre) * (value - centre);
  return std::sqrt(squares / static_cast<double>(std::max<size_t>(values.size() - 1, 1)));
}

// By Gumbel's law, the largest peak grows with the logarithm of the number of peaks. Where a rare feature fires, it is
// rather the peaks' logarithms that follow that law; 16 bits can afford to allow for that.
float likely_peak(std::vector<double> peaks, int bits) {
  constexpr double kGumbelScale = 0.78;  // in standard deviations
  constexpr double kMostFactor = 4;
  std::ranges::sort(peaks, std::greater());
  // A peak that two samples share is a limit, as white is in an image.
  if (peaks.size() == 1 || peaks[0] == peaks[1]) return static_cast<float>(peaks[0]);
  const auto count = static_cast<double>(peaks.size());
  const double deviations = kGumbelScale * std::log(kEnoughSamples / count);
  const double likely =
      peaks[0] + deviations * deviation(peaks, std::accumulate(peaks.begin(), peaks.end(), 0.0) / count);

  // Only the upper half counts here, since silence among the samples says nothing of how loud they get.
  std::vector<double> upper(peaks.begin(), peaks.begin() + std::ssize(peaks) / 2 + 1);
  if (bits == 8 || upper.back() <= 0) return static_cast<float>(likely);
  for (double& peak : upper) peak = std::log(peak);
  const double factor = std::min(std::exp(deviations * deviation(upper, upper.back())), kMostFactor);
  return static_cast<float>(std::max(likely, peaks[0] * factor));
}

}  // namespace

// The result mixes the distribution with a copy that is stretched to the likely range. The copy's weight is the
// samples' share of kEnoughSamples.
Distribution extrapolated(const Distribution& seen, std::span<const Interval> extremes, Interval limits, int bits) {
  if (extremes.empty()) return seen;
  std::vector<double> depths;
  std::vector<double> heights;
  for (const auto [low, high] : extremes) {
    depths.push_back(-limits.clamp(low));
    heights.push_back(limits.clamp(high));
  }
  const auto is_number = [](double x) { return std::isfinite(x); };
  if (!std::ranges::all_of(depths, is_number) || !std::ranges::all_of(heights, is_number)) return seen;

  Distribution likely = seen;
  likely.range = limits.clamp({-likely_peak(depths, bits), likely_peak(heights, bits)}).hull(seen.range);
  if (!likely.range.is_finite() || (seen.fits_exactly(bits) && !likely.fits_exactly(bits))) return seen;
  const double share = static_cast<double>(extremes.size()) / kEnoughSamples;
  for (Distribution::Bin& bin : likely.bins) bin.share /= 1 + share;
  for (const auto [value, own] : seen.bins) {
    const double factor = value < 0 ? likely.range.low / seen.range.low : likely.range.high / seen.range.high;
    likely.bins.push_back({value * factor, own * share / (1 + share)});
  }
  return likely;
}

Interval with_headroom(Interval range, size_t samples) {
  if (samples < 2) return range;
  const float factor = std::min(1.5F + 40 / static_cast<float>(samples), 8.0F);
  // A value that has kept to one side of zero may yet cross it.
  const float across = range.peak() * (factor - 1) / 4;
  return range.scaled(factor).hull({-across, across});
}

Encoding encoding_with_headroom(const Distribution& likely, Interval wanted, double harmless_noise) {
  constexpr float kStep = 1.25F;
  constexpr float kMostFactor = 1000;
  const Interval least = likely.range;
  const float span = least.span();
  wanted = Interval{-kMostFactor * span, kMostFactor * span}.clamp(wanted).hull(least);
  Interval extra{wanted.low - least.low, wanted.high - least.high};
  Distribution widened = likely;
  while (extra.is_finite() && extra.span() > span / 16) {
    widened.range = {least.low + extra.low, least.high + extra.high};
    if (widened.range.is_finite() && widened.relative_noise(widened.full_range(16)) < harmless_noise)
      return widened.full_range(16);
    extra = extra.scaled(1 / kStep);
  }
  return likely.full_range(16);
}

}  // namespace hexane
