#include "dsp/kernels.h"

namespace hexane::kernels {

void run(const wire::Lut& command, const Memory& memory, Share share) {
  const auto& segments = *memory.at<wire::Lut::Segments>(command.segments);
  for_each_part(share, command.lines, command.vectors, [&, command](uint32_t line, uint32_t begin, uint32_t end) {
    const uint8_t* input = command.input.line(memory, line);
    uint8_t* output = command.output.line(memory, line);
    for (uint32_t i = begin; i < end; ++i) {
      const uint16_t value = input[i + command.input.high] << 8 | (command.input.high != 0 ? input[i] : 0);
      const uint32_t position = static_cast<uint16_t>(value - command.origin) << command.zoom;
      if (position > UINT16_MAX) continue;
      const uint16_t result = segments.at(position);
      output[i] = result;
      output[i + command.output.high] = result >> 8;
    }
  });
}

void run(const wire::Spline& command, const Memory& memory, Share share) {
  const auto& table = *memory.at<wire::Spline::Table>(command.table);
  for_each_part(share, command.lines, command.vectors, [&, command](uint32_t line, uint32_t begin, uint32_t end) {
    const uint8_t* input = command.input.line(memory, line);
    uint8_t* output = command.output.line(memory, line);
    for (uint32_t i = begin; i < end; ++i) {
      const uint16_t result = command.at(table, input[i + command.input.high] << 8 | input[i]);
      output[i] = result;
      output[i + command.output.high] = result >> 8;
    }
  });
}

}  // namespace hexane::kernels
