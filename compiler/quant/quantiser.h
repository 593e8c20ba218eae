// The whole of quantisation, for the methods of one model. docs/quantisation.md describes it.
#pragma once

#include <deque>

#include "compiler/quant/blame.h"

namespace hexane {

struct Quantised {
  std::vector<Graph> methods;
  std::vector<std::string> notes;  // what auto chose, and what it measured
};

class Quantiser {
 public:
  // Equalises and calibrates. There need be no samples if `first_to_calibrate` finds nothing in any method.
  Quantiser(std::vector<Graph> methods, const Samples& samples, Goal goal);

  // Still in float, and with the same outputs as before.
  std::span<const Graph> equalised() const { return methods_; }

  // Gives every float activation an unsigned encoding. Weights become signed, with a scale for each output channel, and
  // biases int32 in units of that times the scale in which the input is read. With 8-bit activations, no sum can
  // overflow 32 bits. Nodes keep their positions and values their ids. Those with infinities or NaNs are left in float.
  const Quantised& quantise(const Abilities& abilities);

 private:
  Encoded encode_method(size_t method, const Widening& widening, const Abilities& abilities);
  std::vector<Graph> encode_all(const Widening& widening, const Abilities& abilities);
  std::vector<Step> ranked_steps(const Abilities& abilities);
  Quantised search(const Abilities& abilities);

  std::vector<Graph> methods_;
  const Samples& samples_;
  const Goal goal_;
  const double work_;
  std::vector<size_t> held_out_;
  Statistics statistics_;
  std::deque<Ranges> ranges_;
  WeightRounder rounder_{statistics_};
  std::optional<Judge> judge_;
  std::map<Abilities, Quantised> results_;
};

}  // namespace hexane
