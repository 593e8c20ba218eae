#include <algorithm>

#include "dsp/kernels.h"
#include "dsp/twin/view.h"

namespace hexane::kernels {

void run(const wire::Resample& command, const Memory& memory, Share share) {
  const auto [begin, end] = share.of(command.lines);
  for (uint32_t index = begin; index < end; ++index) {
    const wire::Resample::Line& line = command.line(memory, index);
    uint8_t* const output = View(memory, command.output)(index, 0);
    for (uint32_t first = 0; first < command.bytes; first += kVectorBytes) {
      const uint32_t count = std::min(kVectorBytes, command.bytes - first);
      uint16_t sums[kVectorBytes] = {};
      std::fill_n(sums, count, line.start);
      for (uint32_t t = 0; t < command.tap_count(line); ++t) {
        const wire::Resample::Tap tap = command.taps_of(line)[t];
        const uint8_t* row = command.first_row(memory) + size_t{command.row_of(tap)} * command.pitch(memory) + first;
        for (uint32_t i = 0; i < count; ++i) sums[i] += row[i] * static_cast<uint8_t>(tap.weight);
      }
      for (uint32_t i = 0; i < kVectorBytes; ++i) output[first + i] = std::min((sums[i] + 128) >> 8, UINT8_MAX);
    }
  }
}

}  // namespace hexane::kernels
