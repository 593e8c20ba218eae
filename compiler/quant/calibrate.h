// Runs the float model on samples, and records what its values are like.
#pragma once

#include <array>
#include <map>
#include <string>
#include <vector>

#include "compiler/graph/graph.h"
#include "compiler/quant/histogram.h"
#include "runtime/ort/session.h"

namespace hexane {

// The values of one channel.
struct Moments {
  double count = 0;
  double nonzero = 0;
  double sum = 0;
  double sum_of_squares = 0;
  std::array<float, 2> peaks = {};  // of the magnitude, in even and in odd samples

  void add(std::span<const float> values, size_t sample);
  float peak() const { return std::max(peaks[0], peaks[1]); }
  double mean() const { return sum / count; }
  double variance() const { return std::max(sum_of_squares / count - mean() * mean(), 0.0); }
};

// By name, so that the methods of one model pool their samples and come to share their weights.
struct Statistics {
  size_t samples = 0;
  std::map<std::pair<std::string, size_t>, std::vector<Moments>> channels;  // by value and axis, before equalising
  std::map<std::string, Histogram> histograms;
};

class Calibrator {
 public:
  // Channels are those of every value's second axis, and any others that weights read.
  enum class Pass { kChannels, kHistograms };

  Calibrator(const Graph& graph, Pass pass);

  std::vector<TensorSpec> inputs() const { return graph_.specs(graph_.inputs); }

  void observe(std::span<const Tensor> inputs, size_t sample, Statistics& statistics) const;

 private:
  const Graph& graph_;
  Pass pass_;
  std::vector<ValueId> computed_;
  ort::Session session_;
};

}  // namespace hexane
