// How far the parts of outputs are from what they should be.
#pragma once

#include "compiler/quant/parts.h"

namespace hexane {

// dB; beyond what float32 can show.
constexpr double kExactSqnr = 150;

// Between an SQNR and the noise's share of the energy.
double to_decibels(double noise);
inline double to_noise(double decibels) { return std::pow(10, -decibels / 10); }

// A probability's noise is the square of its largest errors, and its signal is 1, so that its error counts in absolute
// terms.
struct Energy {
  double signal = 0;
  double noise = 0;
  // What auto holds the noise against. It is less than the signal for a probability that stays low, since the same
  // error in its logit will move it further on the day that it rises.
  double yardstick = 0;

  void operator+=(const Energy& other);
  double ratio() const { return signal > 0 ? noise / signal : 0; }
  double cautious_ratio() const { return yardstick > 0 ? noise / yardstick : 0; }
};

// Of one run, for each group of the part's channels.
std::vector<Energy> energies_of(const Part& part, const Tensor& actual, const Tensor& expected);

// Of the worst part.
struct Verdict {
  double noise = 0;
  double upper_bound = 0;  // by the yardstick, and allowing for how the samples differ
  const Part* part = nullptr;

  double sqnr() const { return to_decibels(noise); }
};

// The parts must outlive it.
class Tally {
 public:
  void add(const Part& part, const Tensor& actual, const Tensor& expected);

  // Takes the other's figures for the parts that have none here.
  void fill_from(Tally other) { runs_.merge(other.runs_); }

  Verdict worst() const;

  // Over all parts, by the yardstick.
  double total_noise() const;

 private:
  std::map<std::pair<const Part*, size_t>, std::vector<Energy>> runs_;  // by part and group
};

}  // namespace hexane
