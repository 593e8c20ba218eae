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
  static Spacing of_heads(int64_t count, int64_t length, uint32_t least_blocks = 0);

  // Appends a run, which takes up at least `least_blocks` vectors.
  void add(int64_t length, uint32_t least_blocks = 0);
  void add(const Spacing& other);
  void fill_tile() { blocks += blocks % 2; }
  std::vector<uint32_t> places() const;  // of each element

  std::vector<Run> runs;
  uint32_t blocks = 0;  // of the whole row
};

wire::Real to_real(double value);

// Consecutive rows of a matrix that have one format.
struct FormatBand {
  int64_t rows;
  BlockFormat format;
};

// One for each run of parts that have the same format.
std::vector<FormatBand> bands_of(const LazyWeights& weights);
// Gives a matrix for each band, all of whose products have one exponent. Each band's outputs must start a tile.
std::vector<wire::Matrix> add_matrices(Constants& constants, const QuantisedMatrix& matrix,
                                       const std::vector<FormatBand>& bands, const Spacing& outputs,
                                       bool in_strands = false);
wire::Address add_row(Constants& constants, std::span<const float> values, const Spacing& spacing);
// Of a ShortConv, from weights [channels, 1, taps].
wire::Address add_taps(Constants& constants, const Tensor& weights, const Spacing& channels);
// Of a DeltaRule.
wire::Address add_decays(Constants& constants, const Tensor& a_log, const Tensor& dt_bias);
// One for each inv_freq, end to end.
wire::Address add_rope_tables(Constants& constants, std::span<const Tensor> inv_freqs, uint32_t capacity);

}  // namespace hexane::hvx
