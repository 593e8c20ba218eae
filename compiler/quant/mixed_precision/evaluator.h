// Measures the noise in a model's parts by running it in ONNX Runtime, quantised in whole or in part.
#pragma once

#include "compiler/quant/mixed_precision/noise.h"

namespace hexane {

class Evaluator {
 public:
  // The parts and the samples must outlive it.
  Evaluator(std::span<const Graph> methods, std::span<const Parts> parts, const Samples& samples);

  const Samples& samples() const { return samples_; }
  const Parts& parts(size_t method) const { return parts_[method]; }

  // What a run starts from, for a sample that fits the method: its inputs, and its pinned values.
  Values start(size_t sample, size_t method) const;

  NoiseMeter measure(std::span<const Graph> quantised) const;

 private:
  struct Ports {
    std::vector<ValueId> inputs;
    std::vector<ValueId> pinned;
    std::vector<ValueId> evaluated;
  };

  std::span<const Parts> parts_;
  const Samples& samples_;
  std::vector<Ports> ports_;  // for each method
  // By sample and method: what is pinned or evaluated, in float.
  std::map<std::pair<size_t, size_t>, Values> float_values_;
};

}  // namespace hexane
