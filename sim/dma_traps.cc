#include "sim/dma_traps.h"

#include <cstddef>
#include <cstring>

#include "sim/protocol.h"

namespace hexane::sim {
namespace {

constexpr uint32_t kJumpReach = 8 << 20;

// Its parse bits say so, or that it is two short instructions.
bool ends_packet(uint32_t word) { return (word >> 14 & 3) == 3 || (word >> 14 & 3) == 0; }

uint32_t jump_by(uint32_t bytes) {
  const uint32_t words = bytes / 4;
  return 0x5800c000 | (words >> 13 & 0x1ff) << 16 | (words & 0x1fff) << 1;
}

}  // namespace

std::vector<DmaTrap> divert_dma(SkelFile& skel) {
  std::vector<DmaTrap> traps;
  for (const auto [begin, end] : skel.code) {
    uint32_t word = 0;
    for (uint32_t address = begin; address + sizeof word <= end; address += sizeof word) {
      const bool starts_packet = ends_packet(word);
      std::memcpy(&word, &skel.image[address], sizeof word);
      if (!starts_packet || dma_opcode(word) == DmaOpcode::kNone) continue;
      const uint32_t distance = address + (traps.size() + 1) * sizeof(DmaTrap);
      if (distance >= kJumpReach) throw skel.refusal("it has a DMA instruction beyond its first 8 MiB");
      traps.push_back(
          {.jump_back = jump_by(distance + sizeof word - offsetof(DmaTrap, jump_back)), .instruction = word});
      const uint32_t jump = jump_by(-distance);
      std::memcpy(&skel.image[address], &jump, sizeof jump);
    }
  }
  return {traps.rbegin(), traps.rend()};
}

}  // namespace hexane::sim
