#pragma once

#include <vector>

#include "compiler/engines/hvx/view.h"
#include "dsp/wire/wide.h"

namespace hexane::hvx {

// One Table command's worth of a function.
struct LutWindow {
  wire::Table::Segments segments;
  uint16_t origin = 0;
  uint16_t zoom = 0;
};

// Windows that, in this order, give each of 256 or 65536 results on a grid. The first covers every input. With 256 they
// are exact; with 65536, within 2 steps of 16 bits or a sixteenth of a step of 8, and this fails if that takes too
// many. Outside its domain, where a result is NaN, a function keeps the value that it has at the edge.
std::vector<LutWindow> fit_table(const std::vector<float>& results, Grid grid);

}  // namespace hexane::hvx
