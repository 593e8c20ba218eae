// SQNR: how far the parts of outputs are from what they should be, as their user would see it.
#pragma once

#include "compiler/quant/analysis/parts.h"

namespace hexane {

// dB; beyond what float32 can show.
constexpr double kExactSqnr = 150;

// Between an SQNR and the ratio of noise to signal. An SQNR is always finite, since JSON has no other numbers.
double to_decibels(double noise);
inline double to_noise(double decibels) { return std::pow(10, -decibels / 10); }

// A probability's noise is the square of its largest errors, and its signal is 1, so that its error counts in absolute
// terms.
struct Energy {
  double signal = 0;
  double noise = 0;
  // The signal that auto holds the noise against. It is less than `signal` for probabilities that stay near 0 or 1,
  // since the same error in their logits would move them further on other inputs; and for class scores whose ranking
  // the noise changes.
  double cautious_signal = 0;

  void operator+=(const Energy& other);
  bool is_empty() const { return signal == 0 && noise == 0; }
  double ratio() const { return signal > 0 ? noise / signal : 0; }
  double cautious_ratio() const { return cautious_signal > 0 ? noise / cautious_signal : 0; }
};

enum class Pinning { kPinned, kFree };  // whether both runs made the same choices; see pinned.h

// For each group of the part's channels, and last for whether its classes stay whole. Any may be empty.
std::vector<Energy> energies_of(const Part& part, const Tensor& actual, const Tensor& expected, Pinning pinning);

// Of two tensors, element by element.
Energy energy_of(std::span<const float> actual, std::span<const float> expected);

// The same, with each row scaled to a signal of 1. Otherwise a language model's few tokens with activation outliers
// would hide all the others.
Energy energy_by_row(std::span<const float> actual, std::span<const float> expected, size_t row_size);

// The noise of the worst part, as a share of its signal.
struct NoiseEstimate {
  double noise = 0;
  double upper_bound = 0;  // of the cautious ratio, allowing for how the samples differ
  const Part* part = nullptr;

  double sqnr() const { return to_decibels(noise); }

  // The noise, raised to within 15 dB of its upper bound, since a few samples may hide much more.
  double assured_noise() const { return std::max(noise, upper_bound * to_noise(15)); }
};

// Sums the noise of parts over many runs. The parts must outlive it.
class NoiseMeter {
 public:
  void add(const Part& part, const Tensor& actual, const Tensor& expected, Pinning pinning);

  // The same for each float part that `actual` has, in pinned runs.
  void add(const Parts& parts, const Values& actual, const Values& expected);

  // Takes the other's figures for the parts that have none here.
  void fill_from(NoiseMeter other) { runs_.merge(other.runs_); }

  NoiseEstimate worst() const;

  // The sum of the parts' cautious ratios.
  double total_noise() const;

 private:
  std::map<std::pair<const Part*, size_t>, std::vector<Energy>> runs_;  // by part and group
};

}  // namespace hexane
