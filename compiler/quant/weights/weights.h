// Quantises the weights and bias of a Conv or Linear node.
#pragma once

#include <map>

#include "compiler/quant/calibration/calibrate.h"
#include "compiler/quant/recipe.h"

namespace hexane {

// Rounds weights by GPTQ, and applies bias correction for the mean error that is left. It remembers its results, since
// the mixed-precision search asks for most of them again.
class WeightRounder {
 public:
  explicit WeightRounder(const Statistics& statistics) : statistics_(statistics) {}

  // For a node with finite weights, whose input and output have their encodings. Returns the variance of the error in
  // an output, averaged over the channels.
  double quantise(Graph& graph, Node& node, int bits, const Capabilities& capabilities);

 private:
  struct Rounded {
    std::shared_ptr<const Tensor> steps;
    std::vector<Hessian::Error> errors;  // in steps
  };
  const Rounded& rounded(const Graph& graph, const Node& node, const Encoding& encoding);

  const Statistics& statistics_;
  std::map<std::string, Rounded> results_;
};

// The nearest int32.
int32_t quantise_bias(double bias, double scale);

}  // namespace hexane
