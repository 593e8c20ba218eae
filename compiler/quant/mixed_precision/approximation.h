// Chooses the 16-bit layers that may leave out the product of their operands' low bytes.
#pragma once

#include "compiler/quant/mixed_precision/candidates.h"

namespace hexane {

// A simulation does not see that noise, so it is estimated, and kept to a small part of the target's. `promotions` are
// those that `quantised` has.
void allow_approximation(Quantised& quantised, const Candidates& candidates, std::span<const Promotion> promotions);

}  // namespace hexane
