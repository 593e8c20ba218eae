// What a package was measured to give, and what its user is told of that.
#pragma once

#include "compiler/import/onnx/onnx.h"
#include "compiler/quant/quantiser.h"
#include "runtime/session/session.h"

namespace hexane {

struct Measurement {
  NoiseEstimate estimate;
  size_t samples;
  bool is_of_engine;  // or else ONNX Runtime stood in for it
};

// Fills in the target's figure and notes. Fails if the user left all to auto, and a part is still not usable.
// `decision` is null if nothing was quantised.
void report(const Measurement& measurement, const Decision* decision, const Goal& goal, std::span<const Graph> methods,
            index::TargetT& target);

// The source model's outputs for some samples, against which packages are measured.
class Reference {
 public:
  // The methods, their parts and the samples must outlive it.
  Reference(const OnnxModel& model, std::span<const Graph> methods, std::span<const Parts> parts,
            const Samples& samples);

  // The noise of the parts that the outputs show, over the first `count` samples.
  NoiseMeter measure(Session& session, size_t count) const;

 private:
  std::span<const Graph> methods_;
  std::span<const Parts> parts_;
  const Samples& samples_;
  std::map<std::pair<size_t, size_t>, std::vector<Tensor>> outputs_;  // by sample and method
};

}  // namespace hexane
