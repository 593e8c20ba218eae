// A decoder quantised ahead of time, with one scale for each activation.
//
// Those scales are powers of two, and the weights' have 10 significant bits. So every multiplier from a sum to its
// output is exact on any chip, and one quantisation serves all.
#pragma once

#include "compiler/quant/tamed.h"

namespace hexane {

struct WeightFormat {
  int bits = 8;
  bool blockwise = false;  // a row's scale is times a whole number from 1 to 16 for each block

  auto operator<=>(const WeightFormat&) const = default;
};

// Ids are those of any decoder of the checkpoint, which must outlive this.
class StaticDecoder {
 public:
  StaticDecoder(const TamedCheckpoint& checkpoint, WeightFormat format, const Passages& passages, const Memo& memo,
                const Progress& progress);

  const Checkpoint& checkpoint() const { return checkpoint_; }

  // Its constant holds the steps.
  const Value& matrix(ValueId id) const { return matrices_.at(id); }

  // Whether a matrix is too uneven for 8 bits. It then has twice the rows, and each is the sum of one from each half.
  bool has_two_terms(ValueId id) const;

  // A power of two that the activation stays within.
  float range(ValueId id) const { return ranges_.at(id); }

  // The same for the scores of an Attention node, by its output.
  float score_range(ValueId id) const { return score_ranges_.at(id); }

  // The root mean square length of its longest head of queries, which is how much a score magnifies a key's error.
  float query_length(ValueId id) const { return query_lengths_.at(id); }

 private:
  bool restore();
  void calibrate(const Passages& passages, const Progress& progress);
  const Value& round(ValueId id, const std::function<std::optional<Covariance>()>& products);
  const Value& adopt(ValueId id, const Memo::Arrays<uint8_t>& stored);
  WeightFormat format_of(ValueId id) const;

  const TamedCheckpoint& checkpoint_;
  const Decoder decoder_;
  const WeightFormat format_;
  const Memo memo_;
  std::map<ValueId, Value> matrices_;
  std::vector<float> ranges_;
  std::vector<float> score_ranges_;
  std::vector<float> query_lengths_;
};

}  // namespace hexane
