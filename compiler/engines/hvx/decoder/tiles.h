// A decoder's constants, in the layouts that dsp/wire/decoder.h describes.
#pragma once

#include "compiler/engines/hvx/constants.h"
#include "compiler/ir/weights.h"
#include "dsp/wire/decoder.h"

namespace hexane::hvx {

// Where a value's elements lie in a row that has gaps of zeros: in runs, each of which starts on a vector.
struct Spacing {
  struct Run {
    uint32_t start;
    uint32_t length;
  };

  Spacing() = default;
  explicit Spacing(int64_t length) { add(length); }

  // Appends a run, which takes up at least `least_blocks` vectors.
  void add(int64_t length, uint32_t least_blocks = 0);
  std::vector<uint32_t> places() const;  // of each element

  std::vector<Run> runs;
  uint32_t blocks = 0;  // of the whole row
};

wire::Real to_real(double value);

wire::Matrix add_matrix(Constants& constants, const QuantisedMatrix& matrix, const Spacing& outputs);
wire::Address add_row(Constants& constants, std::span<const float> values, const Spacing& spacing);
wire::Address add_rope_table(Constants& constants, std::span<const float> inv_freq, uint32_t capacity);

}  // namespace hexane::hvx
