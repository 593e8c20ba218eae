#include "compiler/compare/report.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/quant/analysis/masks.h"
#include "runtime/base/arrays.h"
#include "runtime/base/text.h"

namespace hexane::compare {

void Accuracy::add(const Tensor& actual, const Tensor& expected) {
  const auto each_pair = [](auto actuals, auto expecteds, auto visit) {
    for (size_t i = 0; i < expecteds.size(); ++i) visit(actuals[i], expecteds[i]);
  };
  double signal = 0;
  double noise = 0;
  counts_matches_ = info(expected.type()).kind != 'f';
  const Masked masked(expected.type() == DataType::kFloat32 ? expected.values<float>() : std::span<const float>());
  const auto add_one = [&](double is, double should) {
    if (masked(is, should)) return;
    signal += counts_matches_ ? 1 : should * should;
    noise += counts_matches_ ? static_cast<double>(is != should) : (is - should) * (is - should);
  };
  if (expected.type() == DataType::kFloat32) {
    each_pair(actual.values<float>(), expected.values<float>(), add_one);
  } else {
    each_pair(converted(actual, DataType::kFloat64).values<double>(),
              converted(expected, DataType::kFloat64).values<double>(), add_one);
  }
  groups_.front() += {signal, noise};
}

void Accuracy::add_rows(const Tensor& actual, const Tensor& expected) {
  groups_.front() += energy_by_row(actual.values<float>(), expected.values<float>(), expected.shape().back());
}

void Accuracy::add(const Part& part, const Tensor& actual, const Tensor& expected) {
  if (!part.is_float()) return add(actual, expected);
  const std::vector<Energy> energies = energies_of(part, actual, expected, Pinning::kFree);
  groups_.resize(energies.size());
  for (size_t group = 0; group < energies.size(); ++group) groups_[group] += energies[group];
}

std::optional<double> Accuracy::sqnr() const {
  if (counts_matches_) return std::nullopt;
  double least = kExactSqnr;
  for (const Energy& group : groups_) {
    if (group.noise != 0) least = std::min(least, to_decibels(group.noise / group.signal));
  }
  return least;
}

std::optional<double> Accuracy::agreement() const {
  return counts_matches_ ? std::optional(1 - groups_.front().ratio()) : std::nullopt;
}

bool Accuracy::is_poor(double min_sqnr) const {
  constexpr double kLeastAgreement = 0.95;
  return sqnr().value_or(kExactSqnr) < min_sqnr || agreement().value_or(1) < kLeastAgreement;
}

std::string Accuracy::text() const {
  if (const std::optional<double> share = agreement()) return formatted("{:g}% equal", std::floor(*share * 1000) / 10);
  const double decibels = sqnr().value_or(kExactSqnr);
  return decibels == kExactSqnr ? "exact" : formatted("{:.1f} dB", decibels);
}

std::string_view name_of(Blame blame) {
  return std::array{"none", "quantisation", "engine", "source", "unknown"}.at(static_cast<size_t>(blame));
}

}  // namespace hexane::compare
