// Sets samples aside, so that a package is measured on inputs that took no part in making it.
#pragma once

#include "compiler/quant/observe.h"

namespace hexane {

// With fewer, none can be spared.
constexpr size_t kFewestToHoldOut = 8;

struct Division {
  Subset fitted;  // for ranges, equalising and rounding
  Subset held_out;
};

// Holds out up to a quarter. A sample whose inputs go far beyond all the others' was given for its range, and is
// fitted.
Division divide(const Samples& samples, std::span<const Graph> methods);

// For a model that has nothing to fit.
Division hold_all_out(const Samples& samples, std::span<const Graph> methods);

}  // namespace hexane
