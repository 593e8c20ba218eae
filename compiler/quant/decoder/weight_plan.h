// Which format each of a language model's matrices gets, and from where its integers come.
#pragma once

#include <set>

#include "compiler/ir/links.h"
#include "compiler/quant/recipe.h"
#include "compiler/quant/weights/matrix.h"

namespace hexane {

class WeightPlan {
 public:
  // What the user asks for. The engine, the checkpoint and its size decide the rest.
  struct Preference {
    std::optional<int> bits;
    std::optional<bool> blockwise;  // for 4 bits, where activations have static scales
  };

  // The graph must outlive this. 8 bits cannot hold the `outlier_matrices`.
  WeightPlan(const Graph& graph, const Capabilities& capabilities, Preference preference,
             std::set<ValueId> outlier_matrices = {});

  // The format of most matrices, and of one.
  WeightFormat format() const;
  WeightFormat format(ValueId matrix) const;
  uint64_t total_bits() const;
  // As --quant names it.
  std::string recipe() const;
  // What the user of this chip should know of the weights.
  std::vector<std::string> notes(int arch) const;

  bool has_static_scales() const { return !capabilities_.dynamic_scales; }
  // Such a matrix is quantised as the sum of two: its rows, and then what rounding left of each.
  bool has_two_terms(ValueId matrix) const { return outlier_matrices_.contains(matrix); }
  // Whether calibration rounds the matrix, and whether it rounds any.
  bool calibrates(ValueId matrix) const;
  bool calibrates_any() const;

  // With each weight rounded to the nearest, unless the file's own integers serve. That is done as a matrix is read.
  Graph uncalibrated() const;

 private:
  WeightFormat format(ValueId matrix, const LazyWeights::Part& part) const;
  bool keeps_integers(ValueId matrix, const LazyWeights::Part& part) const;
  bool splits_blocks(ValueId matrix) const;
  bool sets_rates(ValueId matrix) const;
  const std::vector<LazyWeights::Part>& parts(ValueId matrix) const { return graph_.values[matrix].weights->parts; }
  bool is_head(ValueId matrix) const { return links_.is_output(links_.readers(matrix).back()->outputs[0]); }
  bool is_embedding(ValueId matrix) const { return links_.readers(matrix).front()->op == Op::kGather; }

  const Graph& graph_;
  const Links links_;
  const Capabilities capabilities_;
  const Preference preference_;
  const std::set<ValueId> outlier_matrices_;
  std::vector<ValueId> matrices_;
  int bits_;  // for weights that come as floats
};

}  // namespace hexane
