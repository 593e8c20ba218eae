// How far one run's part of an output is from what it should be, as its user would see it.
#pragma once

#include "compiler/quant/analysis/parts.h"

namespace hexane {

// A probability's noise is the square of its largest errors, and its signal is 1, so that its error counts in absolute
// terms.
struct Energy {
  double signal = 0;
  double noise = 0;
  // What auto holds the noise against. It is less than the signal for probabilities that stay near 0 or 1, since the
  // same error in their logits will move them further on another day; and for scores that noise sways.
  double yardstick = 0;

  void operator+=(const Energy& other);
  bool is_empty() const { return signal == 0 && noise == 0; }
  double ratio() const { return signal > 0 ? noise / signal : 0; }
  double cautious_ratio() const { return yardstick > 0 ? noise / yardstick : 0; }
};

enum class Pinning { kPinned, kFree };  // whether both runs made the same choices; see pinned.h

// For each group of the part's channels, and last for whether its classes stay whole. Any may be empty.
std::vector<Energy> energies_of(const Part& part, const Tensor& actual, const Tensor& expected, Pinning pinning);

}  // namespace hexane
