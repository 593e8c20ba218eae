// Runs the float model on samples, and records what its values are like.
#pragma once

#include <cmath>
#include <map>
#include <string>

#include "compiler/interpreter/observe.h"
#include "compiler/quant/analysis/masks.h"
#include "compiler/quant/calibration/histogram.h"
#include "compiler/quant/weights/hessian.h"

namespace hexane {

// The least of the largest scores in a Softmax's rows.
struct RowPeaks {
  float of_all = INFINITY;
  float of_unmasked = INFINITY;
};

// By name, so that the methods of one model pool their samples and come to share their weights.
struct Statistics {
  std::map<std::string, Histogram> histograms;  // of each shared-encoding group
  std::map<std::string, RowPeaks> row_peaks;    // by a Softmax's output
  std::map<std::string, Hessian> hessians;      // by Im2col::key

  // Null if there is none.
  const Histogram* histogram(const Value& value) const {
    return histograms.contains(value.name) ? &histograms.at(value.name) : nullptr;
  }
  // It includes zero, and is only zero if the value has no histogram.
  Interval range(const Value& value) const {
    return histogram(value) != nullptr ? histogram(value)->range() : Interval{0, 0};
  }
};

Statistics calibrate(std::span<const Graph> methods, const Samples& samples);

// Adds the histograms of all other activations. Beside a node that stays in float, any may come to have an encoding of
// its own.
void complete_histograms(std::span<const Graph> methods, const Samples& samples, Statistics& statistics);

// A Softmax's input, split so that each row runs along the channels.
wire::Layout softmax_rows(const Graph& graph, const Node& node);

}  // namespace hexane
