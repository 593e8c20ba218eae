#include "compiler/quant/mixed_precision/noise.h"

#include <ranges>

namespace hexane {
namespace {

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

void Tally::add(const Part& part, const Tensor& actual, const Tensor& expected, Pinning pinning) {
  const std::vector<Energy> energies = energies_of(part, actual, expected, pinning);
  for (size_t group = 0; group < energies.size(); ++group) {
    if (!energies[group].is_empty()) runs_[{&part, group}].push_back(energies[group]);
  }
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
