// Evaluating one layer alone. Given the inputs that the engine had, the float layer says what should have come out.
// Quantisation explains some of the difference. Whatever is far beyond that is the fault of the engine or the package.
#pragma once

#include "compiler/compare/layer.h"
#include "compiler/compare/report.h"

namespace hexane::compare {

class LayerEvaluator {
 public:
  virtual ~LayerEvaluator() = default;

  // `inputs` are the engine's, with gains. The float layer's output and the engine's are clamped, and without gains.
  virtual void observe(const Inputs& inputs, const Tensor& expected, const Tensor& held) = 0;

  // Fills in the cause, advice and fault. The report must have its accuracies.
  virtual void conclude(LayerReport& report) const = 0;
};

// For activations with static scales, and for a language model's, which may have a scale for each token. The graph and
// the layer must outlive the evaluator.
std::unique_ptr<LayerEvaluator> static_scale_evaluator(const Graph& graph, const Layer& layer);
std::unique_ptr<LayerEvaluator> token_scale_evaluator(const Graph& graph, const Layer& layer,
                                                      const index::IndexT& index);

}  // namespace hexane::compare
