#include "dsp/kernels.h"
#include "dsp/twin/accumulate.h"

namespace hexane::kernels {

void run(const wire::Gemm& command, const Memory& memory, Share share) {
  const Accumulate accumulate = accumulators().back();
  const View input(memory, command.input);
  const View output(memory, command.output);
  const auto [begin, end] = share.of(command.groups * command.group_planes);
  for (uint32_t first = 0; first < command.vectors * kLanes; first += kLanes) {
    for (uint32_t plane = begin; plane < end; ++plane) {
      const auto* filter =
          reinterpret_cast<wire::Gemm::Filter*>(memory.at(command.filters) + plane * command.filter_bytes());
      Sums sums = accumulate(input(plane / command.group_planes * command.depth, first),
                             size_t{command.input.pitch} * kVectorBytes, reinterpret_cast<const int8_t*>(filter + 1),
                             command.depth);
      if (first + kLanes == command.vectors * kLanes) sums = with_tail(sums, command.tail);
      uint8_t* bytes = output(plane, first);
      for (uint32_t c = 0; c < kPlaneChannels; ++c) {
        const wire::Output range = command.range;
        const wire::Scale scale = filter->scale[c];
        const int32_t bias = filter->bias[c];
        for (uint32_t pixel = 0; pixel < kLanes; ++pixel) {
          bytes[pixel * kPlaneChannels + c] = range.from_half_steps(scale.half_steps(sums[c][pixel] + bias));
        }
      }
    }
  }
}

}  // namespace hexane::kernels
