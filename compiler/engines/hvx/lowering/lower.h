// From quantised nodes to kernels and storages.
#pragma once

#include <map>
#include <string>

#include "compiler/engines/hvx/constants.h"
#include "compiler/engines/hvx/program.h"
#include "compiler/transforms/partition.h"

namespace hexane::hvx {

// Why nodes cannot run on the engine, by their positions in the graph.
using Refusals = std::map<size_t, std::string>;

// Goes on past a node that it cannot lower, so that one call finds them all. If it adds any, its result is of no use.
Lowered lower(const Graph& graph, const Partition& piece, Constants& constants, Refusals& refusals);

}  // namespace hexane::hvx
