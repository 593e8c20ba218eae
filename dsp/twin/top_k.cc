#include <algorithm>
#include <vector>

#include "dsp/kernels.h"

namespace hexane::kernels {

void run(const wire::TopK& command, const Memory& memory, Share share) {
  const uint32_t flip = command.least != 0 ? 0 : UINT16_MAX;
  const auto [begin, end] = share.of(command.lines * command.parts);
  for (uint32_t unit = begin; unit < end; ++unit) {
    const uint32_t line = unit / command.parts;
    const uint32_t part = unit % command.parts;
    const uint8_t* const row = command.input.line(memory, line);
    std::vector<std::pair<uint32_t, uint32_t>> ranked(command.part_length(part));  // by key, and then by place
    for (uint32_t place = command.part_start(part); auto& entry : ranked) {
      entry = {(row[place + command.input.high] << 8 | row[place]) ^ flip, place};
      ++place;
    }
    std::ranges::partial_sort(ranked, ranked.begin() + command.count);

    uint8_t* const values = command.output.line(memory, line) + part * command.count;
    uint8_t* const indices = command.indices.line(memory, line) + part * command.count;
    for (uint32_t i = 0; i < command.count; ++i) {
      const auto [key, place] = ranked[i];
      values[i] = key ^ flip;
      values[i + command.output.high] = (key ^ flip) >> 8;
      for (uint32_t byte = 0; byte < sizeof(place); ++byte)
        indices[i + byte * command.indices.plane_pitch] = place >> 8 * byte;
    }
  }
}

}  // namespace hexane::kernels
