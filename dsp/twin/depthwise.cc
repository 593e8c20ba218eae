#include <vector>

#include "dsp/kernels.h"
#include "dsp/twin/view.h"

namespace hexane::kernels {

// The byte that a column's weights leave over meets a neighbouring channel of the last row.
void run(const wire::Depthwise& command, const Memory& memory, Share share) {
  const View input(memory, command.input);
  const View output(memory, command.output);
  const uint32_t pixels = command.height * command.width;
  const auto [begin, end] = share.of(command.planes);
  for (uint32_t plane = begin; plane < end; ++plane) {
    const auto filter = memory.at<wire::Depthwise::Filter>(command.filters)[plane];
    std::vector<int32_t> sums(size_t{command.vectors()} * kVectorBytes);
    for (uint32_t tap = 0; tap < command.kSize * 4; ++tap) {
      const uint32_t column = tap / 4;
      const uint32_t place = tap % 4;
      const uint32_t dy = (std::min(place, 2U) - 1) * command.dilation;
      const uint32_t dx = (column - 1) * command.dilation;
      for (uint32_t pixel = 0, x = 0; pixel < command.vectors() * kLanes;
           ++pixel, x = x + 1 < command.width ? x + 1 : 0) {
        const uint32_t source = pixel + dy * command.width + dx;
        const bool is_inside = x + dx < command.width && source < pixels;
        for (uint32_t c = 0; c < kPlaneChannels; ++c) {
          const uint8_t value = is_inside ? input(plane, source)[place < 2 ? c : c / 2 * 2 + place - 2] : command.fill;
          sums[pixel * kPlaneChannels + c] += value * filter.weights[column][c][place];
        }
      }
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      const wire::Scale scale = filter.scale[i % kPlaneChannels];
      const int64_t half_steps =
          wire::Scale::from(scale.mantissa(), scale.shift(), 0).half_steps(sums[i] + filter.bias[i % kPlaneChannels]);
      output(plane, 0)[i] = i / kPlaneChannels < pixels ? command.range.from_half_steps(half_steps) : 0;
    }
  }
}

}  // namespace hexane::kernels
