// Unseen inputs go further than the samples did, and the fewer those were, the further.
#pragma once

#include "compiler/quant/calibration/histogram.h"

namespace hexane {

// What kEnoughSamples would probably have shown, going by how the samples' extremes differ. It stays within `limits`.
Distribution extrapolated(const Distribution& seen, std::span<const Interval> extremes, Interval limits, int bits);

// As far as it would be good to reach, if that cost nothing. A lone sample is taken to be the whole range.
Interval with_headroom(Interval range, size_t samples);

// With 16 bits, clipping costs more than all the rounding. So this goes from the likely range towards the wanted one,
// as long as rounding's relative noise stays harmless.
Encoding roomy_encoding(const Distribution& likely, Interval wanted, double harmless_noise);

}  // namespace hexane
