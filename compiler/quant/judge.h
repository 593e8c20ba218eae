// Measures the noise at a model's outputs by running it, quantised in whole or in part.
#pragma once

#include <deque>

#include "compiler/quant/observe.h"

namespace hexane {

// The float outputs; and for an output such as an ArgMax, the float values that decide it.
std::vector<ValueId> judged_values(const Graph& graph);

struct Energy {
  double signal = 0;
  double noise = 0;

  void add(std::span<const float> actual, std::span<const float> expected);
  double ratio() const { return signal > 0 ? noise / signal : 0; }
};

// Of the worst output, as a share of its energy.
struct Verdict {
  double noise = 0;
  double upper_bound = 0;  // allowing for how the samples differ
};

class Judge {
 public:
  Judge(std::span<const Graph> methods, const Samples& samples, std::vector<size_t> chosen);

  const Samples& samples() const { return samples_; }
  const std::vector<size_t>& chosen() const { return chosen_; }

  Verdict measure(std::span<const Graph> quantised) const;

 private:
  const Samples& samples_;
  std::vector<size_t> chosen_;
  std::vector<std::vector<ValueId>> judged_;                                   // for each method
  std::map<std::tuple<size_t, size_t, ValueId>, std::vector<float>> answers_;  // by sample, method and value
};

// A graph cut into stretches of nodes, with the float values between them kept for a few samples. That way the effect
// of changing one stretch takes half a run on average, and only that stretch has to be loaded.
class Stretches {
 public:
  Stretches(const Graph& graph, size_t count, std::span<const std::vector<Tensor>> samples);

  size_t size() const { return runners_.size(); }
  size_t stretch_of(size_t position) const { return position * size() / nodes_; }

  // With this stretch's nodes taken from `variant`: the noise over the signal, summed over the outputs.
  double noise(size_t stretch, const Graph& variant) const;

 private:
  using Values = std::map<ValueId, Tensor>;
  std::span<const Node> nodes_of(const Graph& graph, size_t stretch, size_t count) const;
  static void advance(const Runner& runner, const Values& otherwise, Values& values);

  size_t nodes_;
  std::vector<ValueId> judged_;
  std::deque<Runner> runners_;
  std::vector<Values> floats_;  // for each sample
};

}  // namespace hexane
