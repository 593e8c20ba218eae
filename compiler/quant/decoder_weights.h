// Which bits each of a decoder's matrices gets, and from where its integers come.
#pragma once

#include "compiler/quant/float_decoder.h"

namespace hexane {

class DecoderWeights {
 public:
  // Without `bits`, the checkpoint and its size decide. The decoder must outlive this. Ids are those of any decoder of
  // the same checkpoint.
  DecoderWeights(const Decoder& decoder, std::optional<int> bits);

  static int default_bits(const Decoder& decoder);

  // Of most of the weights.
  int bits() const { return bits(matrices_.at(1)); }
  int bits(ValueId matrix) const;
  uint64_t bytes() const;

  // What the user should know of them.
  std::vector<std::string> notes() const;

  // Whether calibrating would change any.
  bool rounds_any() const;

  // Rounds each layer's matrices on the passages, as the rounded layers before it pass them on.
  void calibrate(const Passages& passages, const Progress& progress);

  // Once for each matrix.
  BlockMatrix take(ValueId matrix);

 private:
  int bits(ValueId matrix, const Decoder::Part& part) const;
  bool is_kept(ValueId matrix, const Decoder::Part& part) const;
  bool is_rounded(ValueId matrix) const;

  const Decoder& decoder_;
  std::vector<ValueId> matrices_;
  std::optional<int> wanted_;
  int bits_ = 8;  // for float weights
  std::map<ValueId, BlockMatrix> calibrated_;
};

}  // namespace hexane
