// Turns recipes into a width for every value and node.
#pragma once

#include <set>

#include "compiler/quant/analysis/flow.h"
#include "compiler/quant/recipe.h"
#include "compiler/transforms/passes.h"

namespace hexane {

// Mixed precision: what auto has raised to 16 bits. By name, so that it holds for all methods.
struct Widening {
  std::set<std::string> values;
  std::set<std::string> weights;  // of these nodes
};

struct Widths {
  Widths(const Graph& graph, const Flow& flow, const QuantHints& hints, const Goal& goal, const Widening& widening,
         const Capabilities& capabilities);

  std::vector<int> values;   // as each activation is stored
  std::vector<int> nodes;    // as each reads its inputs; 0 for as they are stored
  std::vector<int> weights;  // for each node
};

}  // namespace hexane
