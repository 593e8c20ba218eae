// Runs the float model on samples, and records what its values are like.
#pragma once

#include <cmath>
#include <map>
#include <string>

#include "compiler/interpreter/observe.h"
#include "compiler/quant/analysis/masks.h"
#include "compiler/quant/weights/hessian.h"

namespace hexane {

// The least of the largest scores in a Softmax's rows.
struct RowPeaks {
  float of_all = INFINITY;
  float of_unmasked = INFINITY;
};

// By name, so that the methods of one model pool their samples and come to share their weights.
struct Statistics {
  std::map<std::string, Histogram> histograms;  // of the leaders
  std::map<std::string, RowPeaks> row_peaks;    // by a Softmax's output
  std::map<std::string, Hessian> hessians;      // by the key of a layer's patches
};

Statistics calibrate(std::span<const Graph> methods, const Samples& samples);

// Adds the histograms of the activations that lead none. Beside a node that stays in float, any may come to lead.
void complete_histograms(std::span<const Graph> methods, const Samples& samples, Statistics& statistics);

// A row of a Softmax's input runs along the channels of this.
wire::Layout softmax_rows(const Graph& graph, const Node& node);

}  // namespace hexane
