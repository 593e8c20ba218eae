// What a language model's matrix is rounded against: statistics of its inputs on the calibration sequences.
#pragma once

#include "compiler/interpreter/observe.h"
#include "compiler/quant/weights/hessian.h"

namespace hexane {

// The inputs of one matrix, in the model whose earlier matrices are rounded. A token that is longer than the median is
// scaled down to it: one with activation outliers would hide all the others, and even a few long ones are overfitted.
class LayerInputs {
 public:
  // The samples must outlive this.
  LayerInputs(ValueId input, std::span<const Values> samples);

  // `run` is as in Hessian::factorise.
  Hessian hessian(size_t run) const;

  // As Hessian::round takes it: how each input varies with what each output lacks of the float model's, whose values
  // are `exact`. An output that is added to a residual `stream` is to make up for what that lacks too.
  std::vector<float> drift(const Tensor& weights, std::span<const Values> exact, std::optional<ValueId> stream) const;

 private:
  std::span<const float> scaled(size_t sample, std::span<const float> rows, std::span<const float> factors,
                                std::vector<float>& result) const;

  const ValueId input_;
  const std::span<const Values> samples_;
  const int64_t tokens_;  // of each sample
  const int64_t columns_;
  std::vector<float> weights_;  // of each token
};

}  // namespace hexane
