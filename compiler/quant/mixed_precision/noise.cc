#include "compiler/quant/mixed_precision/noise.h"

#include <numeric>
#include <ranges>

#include "compiler/quant/analysis/masks.h"

namespace hexane {
namespace {

struct Total {
  double sum = 0;
  double count = 0;
};

// The largest error counts, so that one wrong score among a million that are rightly near zero is not averaged away.
// Where many fire, as in a mask, some of the next largest do too.
Energy probability_energy(std::span<const float> actual, std::span<const float> expected) {
  constexpr double kLeastSlope = 0.01;
  constexpr size_t kFiringForEach = 16;
  std::vector<float> errors;
  errors.reserve(expected.size());
  size_t firing = 0;
  double slope = kLeastSlope;  // the most that a Sigmoid has at any of them, against its steepest
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(expected[i])) continue;
    errors.push_back(std::isfinite(actual[i]) ? std::abs(actual[i] - expected[i]) : 1);
    firing += expected[i] > 0.5F;
    slope = std::max(slope, 4.0 * expected[i] * (1 - expected[i]));
  }
  if (errors.empty()) return {};
  const size_t counted = 1 + firing / kFiringForEach;
  std::ranges::nth_element(errors, errors.begin() + static_cast<ptrdiff_t>(counted - 1), std::greater());
  double squares = 0;
  for (const double error : std::span(errors).first(counted)) squares += error * error;
  return {1, squares / static_cast<double>(counted), slope * slope};
}

// Channels of whole numbers after a choice are classes or indices, and one that is not whole any more is wrong.
Energy wholeness(const Shape& shape, std::span<const float> actual, std::span<const float> expected) {
  Energy energy;
  for (const size_t axis : channel_axes(shape)) {
    const wire::Layout layout = split_at(shape, axis);
    std::vector<bool> is_whole(layout.channels, true);
    for_each_element(layout, [&](size_t channel, size_t i) {
      if (expected[i] != std::trunc(expected[i])) is_whole[channel] = false;
    });
    for_each_element(layout, [&](size_t channel, size_t i) {
      if (is_whole[channel]) energy += {1, static_cast<double>(actual[i] != std::trunc(actual[i])), 1};
    });
  }
  return energy;
}

// The Softmax of each pixel's scores, with its classes together.
std::vector<float> softmax(const wire::Layout& layout, std::span<const float> scores) {
  std::vector<float> all(scores.size());
  for (size_t pixel = 0; pixel < layout.pixels(); ++pixel) {
    const float* first = &scores[pixel_offset(layout, pixel)];
    const std::span row = std::span(all).subspan(pixel * layout.channels, layout.channels);
    for (size_t c = 0; c < row.size(); ++c) row[c] = first[c * layout.inner];
    const float top = std::ranges::max(row);
    for (float& x : row) x = std::exp(x - top);
    const float sum = std::accumulate(row.begin(), row.end(), 0.0F);
    for (float& x : row) x /= sum;
  }
  return all;
}

double share_that_changes_class(const wire::Layout& layout, std::span<const float> actual,
                                std::span<const float> expected) {
  double changed = 0;
  for (size_t pixel = 0; pixel < layout.pixels(); ++pixel) {
    const size_t first = pixel_offset(layout, pixel);
    const auto top_class = [&](std::span<const float> scores) {
      size_t top = first;
      for (size_t c = 1, i = first + layout.inner; c < layout.channels; ++c, i += layout.inner)
        top = scores[i] > scores[top] ? i : top;
      return top;
    };
    changed += static_cast<double>(top_class(actual) != top_class(expected));
  }
  return changed / static_cast<double>(layout.pixels());
}

// How many times stricter than their SQNR class scores are evaluated. What all classes share is signal to an SQNR, but
// decides nothing. The factor is limited, since the part may not be class scores at all.
double strictness(const Part& part, std::span<const float> actual, std::span<const float> expected,
                  const Energy& energy) {
  if (part.reading == Part::Reading::kNumbers || energy.ratio() == 0) return 1;
  const Shape& shape = part.spec.shape;
  if (part.reading == Part::Reading::kClassMap) {
    constexpr double kNoisePerChange = 50;  // so that 37 dB stand for 0.2% of pixels
    const double changed = share_that_changes_class(split_at(shape, 1), actual, expected);
    return std::clamp(kNoisePerChange * changed * changed / energy.ratio(), 1.0, 6.3);
  }
  const wire::Layout rows = split_at(shape, shape.size() - 1);
  return std::clamp(
      probability_energy(softmax(rows, actual), softmax(rows, expected)).cautious_ratio() / energy.ratio(), 1.0, 100.0);
}

Energy pooled(std::span<const Energy> runs) {
  Energy total;
  for (const Energy& run : runs) total += run;
  return total;
}

// The standard error of the pooled cautious ratio.
double standard_error(std::span<const Energy> runs) {
  const Energy total = pooled(runs);
  if (runs.size() < 2 || total.cautious_signal == 0) return total.cautious_ratio() / 2;
  double squares = 0;
  for (const Energy& run : runs) squares += std::pow(run.noise - total.cautious_ratio() * run.cautious_signal, 2);
  const auto count = static_cast<double>(runs.size());
  return std::sqrt(squares * count / (count - 1)) / total.cautious_signal;
}

}  // namespace

void Energy::operator+=(const Energy& other) {
  signal += other.signal;
  noise += other.noise;
  cautious_signal += other.cautious_signal;
}

std::vector<Energy> energies_of(const Part& part, const Tensor& actual, const Tensor& expected, Pinning pinning) {
  const std::span<const float> is = actual.values<float>();
  const std::span<const float> should = expected.values<float>();
  const ChannelGroups& groups = part.groups;
  std::vector<Energy> energies(std::max<size_t>(groups.sizes.size(), 1) + 1);
  if (part.may_hold_classes) energies.back() = wholeness(part.spec.shape, is, should);
  if (part.follows_pinned && pinning == Pinning::kFree) return energies;
  if (part.is_probability) {
    energies.front() = probability_energy(is, should);
    return energies;
  }

  const Masked masked(should);
  const wire::Layout layout = groups.sizes.empty() ? wire::Layout{1, 1, static_cast<uint32_t>(should.size())}
                                                   : split_at(part.spec.shape, groups.axis);
  std::vector<Total> totals(energies.size());
  for_each_element(layout, [&](size_t channel, size_t i) {
    if (masked(is[i], should[i])) return;
    const double error = std::isfinite(is[i]) ? double{is[i]} - should[i] : should[i];
    const double signal = double{should[i]} * should[i];
    const size_t group = groups.sizes.empty() ? 0 : groups.group_of[channel];
    energies[group] += {signal, error * error, signal};
    totals[group] = {totals[group].sum + should[i], totals[group].count + 1};
  });
  // An offset that all values share decides nothing.
  for (size_t group = 0; !part.output && group < energies.size(); ++group) {
    const auto [sum, count] = totals[group];
    const double signal = energies[group].signal;
    if (count > 1 && signal - sum * sum / count > 1e-12 * signal)
      energies[group].cautious_signal = signal - sum * sum / count;
  }
  if (groups.sizes.empty()) energies.front().cautious_signal /= strictness(part, is, should, energies.front());
  return energies;
}

Energy energy_of(std::span<const float> actual, std::span<const float> expected) {
  Energy energy;
  for (size_t i = 0; i < expected.size(); ++i) {
    const double error = double{actual[i]} - expected[i];
    energy.signal += double{expected[i]} * expected[i];
    energy.noise += error * error;
  }
  return energy;
}

Energy energy_by_row(std::span<const float> actual, std::span<const float> expected, size_t row_size) {
  Energy all;
  for (size_t start = 0; start < expected.size(); start += row_size) {
    const Energy row = energy_of(actual.subspan(start, row_size), expected.subspan(start, row_size));
    const double weight = 1 / (row.signal + 1e-60);
    if (std::isfinite(row.signal)) all += {row.signal * weight, row.noise * weight};
  }
  return all;
}

double to_decibels(double noise) {
  return std::isnan(noise) ? -kExactSqnr : std::clamp(-10 * std::log10(noise), -kExactSqnr, kExactSqnr);
}

void NoiseMeter::add(const Part& part, const Tensor& actual, const Tensor& expected, Pinning pinning) {
  const std::vector<Energy> energies = energies_of(part, actual, expected, pinning);
  for (size_t group = 0; group < energies.size(); ++group) {
    if (!energies[group].is_empty()) runs_[{&part, group}].push_back(energies[group]);
  }
}

void NoiseMeter::add(const Parts& parts, const Values& actual, const Values& expected) {
  for (const Part& part : parts) {
    if (part.is_float() && actual.contains(part.value))
      add(part, actual.at(part.value), expected.at(part.value), Pinning::kPinned);
  }
}

NoiseEstimate NoiseMeter::worst() const {
  NoiseEstimate worst;
  for (const auto& [key, runs] : runs_) {
    const Energy total = pooled(runs);
    if (worst.part == nullptr || total.ratio() > worst.noise) worst = {total.ratio(), worst.upper_bound, key.first};
    worst.upper_bound = std::max(worst.upper_bound, total.cautious_ratio() + standard_error(runs));
  }
  return worst;
}

double NoiseMeter::total_noise() const {
  double total = 0;
  for (const std::vector<Energy>& runs : runs_ | std::views::values) total += pooled(runs).cautious_ratio();
  return total;
}

}  // namespace hexane
