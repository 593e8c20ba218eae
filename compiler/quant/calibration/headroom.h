// Headroom. Unseen inputs go further than the samples did, and the fewer the samples, the further.
#pragma once

#include "compiler/quant/calibration/histogram.h"

namespace hexane {

// The distribution that kEnoughSamples would probably have shown, going by how the samples' extremes differ. It stays
// within `limits`.
Distribution extrapolated(const Distribution& seen, std::span<const Interval> extremes, Interval limits, int bits);

// The samples' range, widened for unseen inputs whatever precision that loses. A lone sample's is not widened.
Interval with_headroom(Interval range, size_t samples);

// With 16 bits, clipping costs more than all the rounding. So this encoding goes from the likely range towards the
// wanted one, as long as rounding's relative noise stays harmless.
Encoding encoding_with_headroom(const Distribution& likely, Interval wanted, double harmless_noise);

}  // namespace hexane
