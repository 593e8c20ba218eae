// Cross-layer equalisation.
#pragma once

#include "compiler/interpreter/observe.h"
#include "compiler/transforms/gains.h"

namespace hexane {

// How the graph is going to be quantised.
struct Precision {
  int activation_bits;
  int weight_bits;
  float (*norm_gain_scale)(std::span<const float> gains);  // the scale at which a norm's gains would be stored
};

// A tensor has one scale, so its widest channel sets the step for all. This stretches the narrow channels in the
// weights or the norm that produce them, and shrinks them again in the weights that read them. The float outputs stay
// as they were. It needs 6 samples or more to tell which channels really are narrow.
void equalise(std::span<Graph> methods, const Samples& samples, const Precision& precision, std::span<Gains> applied);

}  // namespace hexane
