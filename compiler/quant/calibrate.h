// Runs the float model on samples, and records what its values are like.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/graph/graph.h"
#include "compiler/quant/histogram.h"
#include "runtime/ort/session.h"

namespace hexane {

struct ChannelMeans {
  std::vector<double> sums;
  double count = 0;

  double operator[](size_t channel) const { return sums[channel] / count; }
};

// By name, so that the methods of one model pool their samples and come to share their weights.
struct Statistics {
  std::map<std::string, Histogram> values;
  std::map<std::string, ChannelMeans> inputs_of_nodes;  // of nodes with weights
};

class Calibrator {
 public:
  explicit Calibrator(const Graph& graph);

  std::vector<TensorSpec> inputs() const { return graph_.specs(graph_.inputs); }

  void observe(std::span<const Tensor> inputs, Statistics& statistics) const;

 private:
  const Graph& graph_;
  std::vector<ValueId> computed_;
  ort::Session session_;
};

}  // namespace hexane
