// Finds out which roundings the outputs suffer from.
#pragma once

#include "compiler/quant/encode.h"
#include "compiler/quant/mixed_precision/evaluator.h"

namespace hexane {

// One thing that auto can widen: values that share an encoding, or a node's weights. Where a MatMul's second
// operand is narrowed, that counts as its weights.
struct Step {
  Widening widening;
  double cost = 0;         // in multiplications
  double blame = 0;        // the noise that it would take from the outputs, as a share of their energy
  double sensitivity = 0;  // that, over the relative noise of its own rounding
};

// By a name that is the same in all methods.
using Steps = std::map<std::string, Step>;

// The steps that lead from the widths with nothing widened to the widest. Blame is measured for stretches of the graph,
// by rounding only their activations or only their weights, and shared within each by how coarse its roundings are.
class Blame {
 public:
  Blame(const Ranges& ranges, const Goal& goal, const Capabilities& capabilities);

  // `narrow` is the method with nothing widened. Without `starts` for its runs, no step gets any blame.
  void add_steps(const Encoded& narrow, const Parts& parts, std::vector<Values> starts, size_t stretch_count,
                 Steps& steps) const;

 private:
  struct Suspect {
    size_t position;  // of the node at which it is rounded
    double coarseness;
    Step* step;
  };
  Step& value_step(ValueId leader, Steps& steps) const;
  Step& weights_step(size_t position, Steps& steps) const;

  const Ranges& ranges_;
  const Graph& graph_;
  const Capabilities& capabilities_;
  std::map<ValueId, std::vector<ValueId>> values_;  // the groups that can be widened, by leader
  std::vector<size_t> weights_;                     // the positions of the nodes whose weights can
  std::vector<double> macs_;                        // by position
};

}  // namespace hexane
