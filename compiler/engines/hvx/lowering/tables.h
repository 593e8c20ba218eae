// Fits a function of one tensor, given its result for each stored integer of the input.
#pragma once

#include <optional>
#include <vector>

#include "compiler/engines/hvx/view.h"
#include "dsp/wire/elementwise.h"

namespace hexane::hvx {

// One Lut command's part of a function: its segments over a range of inputs.
struct LutRange {
  wire::Lut::Segments segments;
  uint16_t origin = 0;
  uint16_t zoom = 0;
};

struct SplineFit {
  wire::Spline command;  // without its operands and sizes
  wire::Spline::Table table;
};

// Whether every stored integer would stay as it is, as where a Clip's bounds are those of its encoding.
bool is_identity(const std::vector<float>& results, QuantParams quant);

// The ranges that, applied in order, give each of 256 or 65536 results. The first covers every input. 256 results are
// exact; 65536 are within 2 steps of 16 bits or a sixteenth of a step of 8, or refused if that takes too many ranges.
// Outside its domain, where a result is NaN, a function keeps the value that it has at the edge.
std::vector<LutRange> fit_lut(const std::vector<float>& results, QuantParams quant);

// For 65536 results. None unless it is as close as a LUT must be.
std::optional<SplineFit> fit_spline(const std::vector<float>& results, QuantParams quant);

}  // namespace hexane::hvx
