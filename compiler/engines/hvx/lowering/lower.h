// Lowers a quantised method to kernel calls and storages, and so decides which of its nodes the engine runs.
#pragma once

#include "compiler/engines/hvx/builder.h"
#include "compiler/transforms/partition.h"

namespace hexane::hvx {

// Why nodes cannot run on the engine, by their positions in the graph.
using Refusals = std::map<size_t, std::string>;

struct Placement {
  Refusals cpu_reasons;
  std::vector<Partition> partitions;
  std::vector<Lowered> programs;  // for each partition; empty for one on the CPU
};

// Moves refused nodes to the CPU until every remaining partition lowers.
Placement place(const Graph& graph, Constants& constants);

}  // namespace hexane::hvx
