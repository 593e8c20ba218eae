// Interval analysis: the bounds that a graph's ops put on its values, whatever the inputs.
#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

struct Bounds {
  Interval interval;
  bool is_of_probabilities = false;  // it comes from a Sigmoid or a Softmax, by steps that keep it bounded

  // Whether it runs from 0 to 1, or nearly.
  bool is_probability() const {
    return is_of_probabilities && interval.low >= 0 && interval.high < 1.001F && interval.high - interval.low > 0.98F;
  }
};

// The inputs whose ranges bound the node's first output.
std::span<const ValueId> enclosing_inputs(const Node& node);

// For each value.
std::vector<Bounds> find_bounds(const Graph& graph);

}  // namespace hexane
