#pragma once

#include "compiler/interpreter/observe.h"
#include "compiler/quant/gains.h"
#include "compiler/quant/recipe.h"

namespace hexane {

// A tensor has one scale, so its widest channel sets the step for all. This stretches the narrow channels in the
// weights or the norm that produce them, and shrinks them again in the weights that read them. The float outputs stay
// as they were. It needs 6 samples or more to tell which channels really are narrow.
void equalise(std::span<Graph> methods, const Samples& samples, const Recipe& recipe, std::span<Gains> applied);

}  // namespace hexane
