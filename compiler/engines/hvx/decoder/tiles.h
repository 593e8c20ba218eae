// A decoder's constants, in the forms that dsp/wire/decoder.h describes.
#pragma once

#include "compiler/engines/hvx/constants.h"
#include "compiler/ir/weights.h"
#include "dsp/wire/decoder.h"

namespace hexane::hvx {

// Where a value's elements are in a row that has gaps of zeros: runs of them, each of which starts on a vector.
class Spacing {
 public:
  struct Run {
    uint32_t start;
    uint32_t length;
  };

  Spacing() = default;
  explicit Spacing(int64_t length) { add(length); }

  // The run takes up at least so many vectors.
  void add(int64_t length, uint32_t blocks = 0);

  const std::vector<Run>& runs() const { return runs_; }
  uint32_t blocks() const { return blocks_; }
  std::vector<uint32_t> places() const;

 private:
  std::vector<Run> runs_;
  uint32_t blocks_ = 0;
};

wire::Real to_real(double value);

wire::Matrix add_matrix(Constants& constants, const QuantisedMatrix& matrix, const Spacing& outputs);
wire::Address add_row(Constants& constants, std::span<const float> values, const Spacing& spacing);
wire::Address add_rope_table(Constants& constants, std::span<const float> inv_freq, uint32_t capacity);

}  // namespace hexane::hvx
