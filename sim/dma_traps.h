// QEMU aborts on a user DMA instruction, so each becomes a jump to a trap, which has the guest loader emulate it.
#pragma once

#include <vector>

#include "sim/skel_file.h"

namespace hexane::sim {

// Hexagon code. The guest loader keeps its `dma_entry` in gp, which position-independent code has no use for.
struct DmaTrap {
  uint32_t call[4] = {
      0xa09dc000,  // allocframe(#0)
      0x6a0bc01e,  // r30 = gp
      0x50bec000,  // callr r30
      0x901ec01e,  // deallocframe
  };
  uint32_t jump_back = 0;
  uint32_t instruction = 0;
};

// Rewrites the skel's code. The traps must be loaded just before its image.
std::vector<DmaTrap> divert_dma(SkelFile& skel);

}  // namespace hexane::sim
