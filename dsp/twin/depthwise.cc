#include <vector>

#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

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
      uint32_t dy = (std::min(place, 2U) - 1) * command.dilation;
      uint32_t dx = (column - 1) * command.dilation;
      if (command.by_rows != 0) std::swap(dy, dx);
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

void run(const wire::WideDepthwise& command, const Memory& memory, Share share) {
  using wire::WideDepthwise;
  const Writer write(command.output, command.floor);
  const uint32_t high = command.input.high;
  const uint32_t bytes = command.vectors * kVectorBytes;
  const auto [begin, end] = share.of(command.planes);
  for (uint32_t plane = begin; plane < end; ++plane) {
    const auto* filter =
        reinterpret_cast<const WideDepthwise::Filter*>(memory.at(command.filters) + plane * command.filter_bytes());
    const auto input_of = [&](uint32_t tap) {
      return command.input.line(memory, plane * command.plane_lines()) +
             command.offset(tap / command.columns, tap % command.columns);
    };
    std::vector<int32_t> sums(bytes);
    for (uint32_t tap = 0; tap < command.taps(); tap += 2 / command.input.byte_planes()) {
      const uint8_t* first = input_of(tap);
      if (high != 0) {
        const int16_t* four = reinterpret_cast<const int16_t*>(filter + 1) + tap * kPlaneChannels;
        const int16_t weights[kPlaneChannels] = {four[0], four[2], four[1], four[3]};
        for (uint32_t i = 0; i < bytes; i += kPlaneChannels)
          each_channel([&](int c) { sums[i + c] += (first[i + c] | first[high + i + c] << 8) * weights[c]; });
        continue;
      }
      const uint8_t* second = input_of(std::min(tap + 1, command.taps() - 1));
      const int8_t* weights = reinterpret_cast<const int8_t*>(filter + 1) + tap * WideDepthwise::kTapBytes;
      for (uint32_t i = 0; i < bytes; i += kPlaneChannels) {
        each_channel([&](int c) {
          const int8_t* own = weights + c * kPlaneChannels;
          const uint32_t at = i + c % 2;
          sums[i + c] += first[at] * own[0] + second[at] * own[1] + first[at + 2] * own[2] + second[at + 2] * own[3];
        });
      }
    }
    for (uint32_t i = 0; i < bytes; i += kPlaneChannels) {
      Quad results{};
      each_channel([&](int c) {
        results.channel[c] = times((sums[i + c] + filter->bias[c]) << command.boost, filter->mantissa[c]);
      });
      write(command.output.line(memory, plane) + i, results);
    }
  }
}

}  // namespace hexane::kernels
