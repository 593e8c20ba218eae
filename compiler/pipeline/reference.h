#pragma once

#include "compiler/import/onnx/onnx.h"
#include "compiler/quant/mixed_precision/noise.h"
#include "runtime/session/session.h"

namespace hexane {

// What the source model gives for some samples, to hold packages against.
class Reference {
 public:
  // The parts, of each method, and the samples must outlive it.
  Reference(const OnnxModel& model, std::span<const Parts> parts, const Samples& samples);

  // The parts that outputs show, over the first `count` samples.
  Tally measure(Session& session, size_t count) const;

 private:
  std::span<const Parts> parts_;
  const Samples& samples_;
  std::map<std::pair<size_t, size_t>, std::vector<Tensor>> outputs_;  // by sample and method
};

}  // namespace hexane
