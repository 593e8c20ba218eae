// Measures the noise in a model's parts by running it in ONNX Runtime, quantised in whole or in part.
#pragma once

#include <deque>

#include "compiler/quant/mixed_precision/noise.h"

namespace hexane {

class Judge {
 public:
  // The parts and the samples must outlive it.
  Judge(std::span<const Graph> methods, std::span<const Parts> parts, const Samples& samples);

  const Samples& samples() const { return samples_; }
  const Parts& parts(size_t method) const { return parts_[method]; }

  // What a run starts from, for a sample that fits the method: its inputs, and its pinned values.
  Values start(size_t sample, size_t method) const;

  Tally measure(std::span<const Graph> quantised) const;

 private:
  struct Ports {
    std::vector<ValueId> inputs;
    std::vector<ValueId> pinned;
    std::vector<ValueId> judged;
  };

  std::span<const Parts> parts_;
  const Samples& samples_;
  std::vector<Ports> ports_;                             // for each method
  std::map<std::pair<size_t, size_t>, Values> answers_;  // by sample and method: what is pinned or judged, in float
};

// A graph cut into stretches of nodes, with the float values between them kept for a few samples. That way the effect
// of changing one stretch takes half a run on average, and only that stretch has to be loaded.
class Stretches {
 public:
  // `starts` are as a Judge gives them.
  Stretches(const Graph& graph, const Parts& parts, size_t count, std::vector<Values> starts);

  size_t size() const { return runners_.size(); }
  size_t stretch_of(size_t position) const { return position * size() / nodes_; }

  // With this stretch's nodes taken from `variant`: the noise over the signal, summed over the parts.
  double noise(size_t stretch, const Graph& variant) const;

 private:
  std::vector<Node> nodes_of(const Graph& graph, size_t stretch, size_t count) const;

  size_t nodes_;
  const Parts& parts_;
  std::deque<Runner> runners_;
  std::vector<Values> floats_;  // for each sample
};

}  // namespace hexane
