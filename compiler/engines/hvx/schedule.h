// Plans memory for one chip, and writes the commands.
#pragma once

#include <vector>

#include "compiler/engines/hvx/program.h"
#include "compiler/transforms/partition.h"
#include "runtime/soc/soc.h"

namespace hexane::hvx {

struct Schedule {
  std::vector<wire::Command> commands;
  std::vector<uint32_t> commands_end;    // for each node
  std::vector<wire::Address> addresses;  // for each storage
  uint32_t input_bytes = 0;
  uint32_t output_bytes = 0;
  uint32_t vtcm_bytes = 0;
  uint32_t spill_bytes = 0;

  // An address that may name a storage, as the commands have it.
  wire::Address resolved(wire::Address address) const {
    if (address.buffer < kFirstStorage) return address;
    const wire::Address start = addresses[address.buffer - kFirstStorage];
    return {start.buffer, start.offset + address.offset};
  }
};

// Activations live in VTCM while they fit, and the rest in the spill-fill buffer. A kernel that reads patches, or a
// spilled input many times over, is cut into bands that are gathered into whatever VTCM is free at that step.
Schedule schedule(const Graph& graph, const Partition& piece, const Lowered& lowered, const Soc& soc);

// Into a partition that lists its nodes.
index::HvxProgramT& write_program(const Schedule& plan, PackageWriter& package, index::PartitionT& partition);

}  // namespace hexane::hvx
