// What an engine tells the mixed-precision search of its speed.
#pragma once

#include "compiler/quant/widths.h"

namespace hexane {

struct CostModel {
  virtual ~CostModel() = default;

  // An estimate of the node's time, in any unit. Only the part that depends on the widths matters.
  virtual double time(const Graph& graph, const Flow& flow, const Node& node, const Widths& widths) const = 0;
};

}  // namespace hexane
