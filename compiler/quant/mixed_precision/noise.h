// The noise in the parts of outputs, over many runs.
#pragma once

#include "compiler/quant/mixed_precision/energy.h"

namespace hexane {

// dB; beyond what float32 can show.
constexpr double kExactSqnr = 150;

// Between an SQNR and the noise's share of the energy.
double to_decibels(double noise);
inline double to_noise(double decibels) { return std::pow(10, -decibels / 10); }

// Of the worst part.
struct Verdict {
  double noise = 0;
  double upper_bound = 0;  // by the yardstick, and allowing for how the samples differ
  const Part* part = nullptr;

  double sqnr() const { return to_decibels(noise); }

  // The same noise, unless the yardstick shows that the samples hide far more.
  double assured_noise() const { return std::max(noise, upper_bound * to_noise(15)); }
};

// The parts must outlive it.
class Tally {
 public:
  void add(const Part& part, const Tensor& actual, const Tensor& expected, Pinning pinning);

  // Takes the other's figures for the parts that have none here.
  void fill_from(Tally other) { runs_.merge(other.runs_); }

  Verdict worst() const;

  // Over all parts, by the yardstick.
  double total_noise() const;

 private:
  std::map<std::pair<const Part*, size_t>, std::vector<Energy>> runs_;  // by part and group
};

}  // namespace hexane
