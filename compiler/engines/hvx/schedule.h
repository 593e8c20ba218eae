// Plans memory for one chip, and writes the commands.
#pragma once

#include <vector>

#include "compiler/engines/hvx/program.h"
#include "compiler/transforms/partition.h"

namespace hexane::hvx {

struct Schedule {
  std::vector<wire::Command> commands;
  std::vector<uint32_t> commands_end;    // for each node
  std::vector<wire::Address> addresses;  // for each storage
  uint32_t input_bytes = 0;
  uint32_t output_bytes = 0;
  uint32_t vtcm_bytes = 0;
  uint32_t spill_bytes = 0;
};

// Activations live in VTCM while they fit, and the rest in the spill-fill buffer. A kernel that reads patches, or a
// spilled input many times over, is cut into bands that are gathered into whatever VTCM is free at that step.
Schedule schedule(const Graph& graph, const Piece& piece, const Lowered& lowered, uint32_t vtcm_bytes);

}  // namespace hexane::hvx
