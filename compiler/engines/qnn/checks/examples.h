// Inputs on which to check a method: the user's samples or, if there are none, one that is made up.
#pragma once

#include <random>

#include "compiler/interpreter/observe.h"

namespace hexane::qnn {

class Examples {
 public:
  // `graph` is the method in float. `encoded` has the same values, with any encodings.
  Examples(const Graph& graph, const Graph& encoded, const Samples* samples, size_t method);

  const Graph& graph() const { return graph_; }

  // One at least, and few enough to run them all in float.
  size_t size() const { return std::max<size_t>(numbers_.size(), 1); }
  std::vector<Tensor> inputs(size_t example) const;

  // Only the first example, with its floats multiplied by a factor.
  Examples first_scaled(float factor) const;

  // Runs the graph on each example, for as long as `visit` returns true. The views are in the order of `wanted`.
  using Visitor = std::function<bool(std::span<const TensorView>)>;
  void observe(const std::vector<ValueId>& wanted, const Visitor& visit) const;

 private:
  const Graph& graph_;
  const Samples* samples_;
  size_t method_;
  std::vector<size_t> numbers_;  // of the samples that are the examples
  std::vector<Tensor> made_up_;
};

// Uniform from `low` up to `high`, and the same with every standard library.
inline float uniform(std::mt19937& random, float low, float high) {
  return low + (high - low) * static_cast<float>(random() >> 8) * 0x1p-24F;
}

}  // namespace hexane::qnn
