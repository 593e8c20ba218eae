#include "compiler/quant/noise.h"

#include <numeric>
#include <ranges>

#include "compiler/quant/masks.h"

namespace hexane {
namespace {

// It counts as many of the errors as there are probabilities above a half, and at least one. So one wrong score among a
// million that are rightly near zero is not averaged away, and nor is a whole mask judged by its worst pixel.
Energy probability_energy(std::span<const float> actual, std::span<const float> expected) {
  constexpr double kLeastSlope = 0.01;
  std::vector<float> errors;
  errors.reserve(expected.size());
  size_t firing = 0;
  float peak = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(expected[i])) continue;
    errors.push_back(std::isfinite(actual[i]) ? std::abs(actual[i] - expected[i]) : 1);
    firing += expected[i] > 0.5F;
    peak = std::max(peak, expected[i]);
  }
  if (errors.empty()) return {};
  const size_t counted = std::max<size_t>(firing, 1);
  std::ranges::nth_element(errors, errors.begin() + static_cast<ptrdiff_t>(counted - 1), std::greater());
  double squares = 0;
  for (const double error : std::span(errors).first(counted)) squares += error * error;
  const double slope = std::clamp(4.0 * peak, kLeastSlope, 1.0);  // of a Sigmoid there, against its steepest
  return {1, squares / static_cast<double>(counted), slope * slope};
}

Energy pooled(std::span<const Energy> runs) {
  Energy total;
  for (const Energy& run : runs) total += run;
  return total;
}

// Of the pooled ratio.
double standard_error(std::span<const Energy> runs) {
  const Energy total = pooled(runs);
  if (runs.size() < 2 || total.yardstick == 0) return total.cautious_ratio() / 2;
  double squares = 0;
  for (const Energy& run : runs) squares += std::pow(run.noise - total.cautious_ratio() * run.yardstick, 2);
  const auto count = static_cast<double>(runs.size());
  return std::sqrt(squares * count / (count - 1)) / total.yardstick;
}

}  // namespace

double to_decibels(double noise) { return std::clamp(-10 * std::log10(noise), -kExactSqnr, kExactSqnr); }

void Energy::operator+=(const Energy& other) {
  signal += other.signal;
  noise += other.noise;
  yardstick += other.yardstick;
}

std::vector<Energy> energies_of(const Part& part, const Tensor& actual, const Tensor& expected) {
  const std::span is = actual.values<float>();
  const std::span should = expected.values<float>();
  if (part.is_probability) return {probability_energy(is, should)};

  const Masked masked(should);
  const ChannelGroups& groups = part.groups;
  std::vector<Energy> energies(std::max<size_t>(groups.sizes.size(), 1));
  const wire::Layout layout = groups.sizes.empty() ? wire::Layout{1, 1, static_cast<uint32_t>(should.size())}
                                                   : ops::split_at(part.spec.shape, groups.axis);
  for_each_element(layout, [&](size_t channel, size_t i) {
    if (masked(is[i], should[i])) return;
    const double error = std::isfinite(is[i]) ? double{is[i]} - should[i] : should[i];
    const double signal = double{should[i]} * should[i];
    energies[groups.sizes.empty() ? 0 : groups.group_of[channel]] += {signal, error * error, signal};
  });
  return energies;
}

void Tally::add(const Part& part, const Tensor& actual, const Tensor& expected) {
  for (size_t group = 0; const Energy& energy : energies_of(part, actual, expected))
    runs_[{&part, group++}].push_back(energy);
}

Verdict Tally::worst() const {
  Verdict worst;
  for (const auto& [key, runs] : runs_) {
    const Energy total = pooled(runs);
    if (worst.part == nullptr || total.ratio() > worst.noise) worst = {total.ratio(), worst.upper_bound, key.first};
    worst.upper_bound = std::max(worst.upper_bound, total.cautious_ratio() + standard_error(runs));
  }
  return worst;
}

double Tally::total_noise() const {
  double total = 0;
  for (const std::vector<Energy>& runs : runs_ | std::views::values) total += pooled(runs).cautious_ratio();
  return total;
}

}  // namespace hexane
