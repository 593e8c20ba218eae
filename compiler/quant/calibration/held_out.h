// Sets samples aside, so that a package is measured on inputs that took no part in making it.
#pragma once

#include "compiler/interpreter/observe.h"
#include "compiler/quant/recipe.h"

namespace hexane {

struct SampleSplit {
  Subset fitted;  // for ranges, equalising and rounding
  Subset held_out;
  Subset evaluated;  // by auto: the held-out ones, and some others if those are few
};

// Holds out up to a quarter of each method's samples, or any if the methods have nothing to fit. Fails if there are too
// few for the recipe.
SampleSplit split_samples(const Samples& samples, std::span<const Graph> methods, const Recipe& recipe);

// For a model that is not quantised.
SampleSplit hold_all_out(const Samples& samples, std::span<const Graph> methods);

}  // namespace hexane
