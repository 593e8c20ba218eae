#pragma once

#include "compiler/graph/graph.h"
#include "compiler/quant/calibrate.h"

namespace hexane {

struct Recipe {
  std::string_view name;
  int activation_bits;  // 0 for a float recipe
  int weight_bits;
  // If the hardware keeps only this many bits of a requantising multiplier, weight scales are chosen to make them
  // exact.
  int multiplier_bits = 0;

  bool is_integer() const { return activation_bits > 0; }
};

// Gives every activation an asymmetric unsigned encoding. Weights become signed, with a scale for each output channel,
// and biases int32 in units of the input's scale times that. With 8-bit activations, no sum can overflow 32 bits.
// Nodes keep their positions and values their ids.
Graph quantise(Graph graph, const Statistics& statistics, const Recipe& recipe);

}  // namespace hexane
