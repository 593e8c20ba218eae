// Plans memory for one chip, and writes the commands.
#pragma once

#include <vector>

#include "compiler/engines/hvx/program.h"
#include "compiler/transforms/partition.h"
#include "runtime/soc/soc.h"

namespace hexane::hvx {

// Where each storage starts.
using Addresses = std::vector<wire::Address>;

// Turns an address that names a storage into one in a real buffer.
wire::Address resolved(const Addresses& storages, wire::Address address);

// Gives an entry that lists its nodes their program. Activations live in VTCM while they fit, and the rest in the
// spill-fill buffer. A kernel that needs im2col, or that reads a spilled input many times over, is cut into bands of
// pixels, which are gathered into whatever VTCM is free at that point.
Addresses schedule(const Graph& graph, const Partition& partition, const Lowered& lowered, const Soc& soc,
                   PackageWriter& package, index::PartitionT& entry);

}  // namespace hexane::hvx
