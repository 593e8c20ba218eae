// The whole of quantisation, for the methods of one model. docs/quantisation.md describes it.
#pragma once

#include "compiler/quant/calibration/held_out.h"
#include "compiler/quant/mixed_precision/search.h"

namespace hexane {

// The first few, as a list in a sentence.
std::string abridged(std::span<const std::string> nodes);

class Quantiser {
 public:
  // Equalises and calibrates. There need be no samples if `first_to_calibrate` finds nothing in any method. The parts
  // and the samples must outlive it. `gains` are those that the methods already have.
  Quantiser(std::vector<Graph> methods, std::span<const QuantHints> hints, std::vector<Gains> gains,
            std::span<const Parts> parts, const SampleSplit& samples, Goal goal);

  // auto tries its candidates in simulation, unless it is given another trial.
  Decision decide(const Capabilities& capabilities, const Trial& trial = {});

  // auto's usual trial, with the noise that an engine is known to add.
  Trial simulation(double engine_noise = 0);

  // The noise in ONNX Runtime, on the held-out samples, with the values of pinned.h taken from the float run.
  NoiseMeter simulate(const Quantised& quantised) const;

 private:
  const Evaluator& evaluator();
  Decision search(const Capabilities& capabilities, const Trial& trial);

  Calibrated model_;
  std::span<const Parts> parts_;
  const SampleSplit& samples_;
  std::optional<Evaluator> evaluator_;
};

}  // namespace hexane
