// Decides which nodes of a method the hvx engine runs.
#pragma once

#include "compiler/engines/hvx/lowering/lower.h"

namespace hexane::hvx {

struct Placement {
  Refusals cpu_reasons;
  std::vector<Partition> pieces;
  std::vector<Lowered> programs;  // for each piece; empty for one on the CPU
};

// Moves nodes to the CPU until every remaining piece lowers.
Placement place(const Graph& graph, Constants& constants);

}  // namespace hexane::hvx
