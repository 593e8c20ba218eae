#include <algorithm>
#include <cstring>

#include "dsp/kernels.h"
#include "dsp/twin/view.h"

namespace hexane::kernels {

void run(const wire::Im2col& command, const Memory& memory, Share share) {
  const View input(memory, command.input);
  const View output(memory, command.output);
  const wire::Axis& y = command.y;
  const wire::Axis& x = command.x;
  const uint32_t taps = y.kernel * x.kernel;
  const uint32_t first = command.first_vector * kLanes;
  const uint32_t pixels = std::min(command.vectors * kLanes, command.batch * y.output * x.output - first);

  const auto [begin, end] = share.of(command.planes * taps);
  for (uint32_t plane = begin; plane < end; ++plane) {
    const uint32_t tap = plane % taps;
    std::memset(output(plane, 0), static_cast<uint8_t>(command.fill), command.vectors * kVectorBytes);
    for (uint32_t pixel = 0; pixel < pixels;) {
      const uint32_t row = (first + pixel) / x.output;
      const uint32_t source_y = row % y.output * y.stride + tap / x.kernel * y.dilation - y.pad;
      const uint32_t row_start = (row / y.output * y.input + source_y) * x.input;
      for (uint32_t column = (first + pixel) % x.output; column < x.output && pixel < pixels; ++column, ++pixel) {
        const uint32_t source_x = column * x.stride + tap % x.kernel * x.dilation - x.pad;
        if (source_y < y.input && source_x < x.input) {
          std::memmove(output(plane, pixel), input(plane / taps, row_start + source_x), kPlaneChannels);
        }
      }
    }
  }
}

}  // namespace hexane::kernels
