// What rounding a layer's weights can do to its output. The package's own weights are not read, since they may be
// what is wrong, so this follows from their scales alone. All is as the engine holds it, without gains.
#pragma once

#include <string>
#include <vector>

#include "compiler/compare/layer.h"

namespace hexane::compare {

class WeightNoise {
 public:
  WeightNoise(const Graph& graph, const Layer& layer);

  const wire::Layout& output_layout() const { return channels_.output; }

  // For one output channel, and one input.
  struct Bound {
    double typical;  // the variance at an average position
    double peak;     // and at the position whose inputs are largest
    double offset;   // how far bias correction can have shifted it, were the input unlike the calibration samples
  };
  std::vector<Bound> bounds(Tensor input) const;

  // How the package's scales for the input, the weights and the bias contradict each other, if they do.
  std::string contradiction() const;

 private:
  const index::ValueT& operand(size_t position) const;

  Probe probe_;
  Channels channels_;
  std::vector<double> variances_;  // of one weight of each output channel
};

}  // namespace hexane::compare
