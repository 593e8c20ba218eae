#include "dsp/kernels.h"
#include "dsp/twin/view.h"

namespace hexane::kernels {

void run(const wire::Gemv& command, const Memory& memory, Share share) {
  using wire::Gemv;
  const View input(memory, command.input);
  const View output(memory, command.output);
  const auto [begin, end] = share.of(command.planes);
  for (uint32_t plane = begin; plane < end; ++plane) {
    const uint32_t lane = plane % kLanes;
    const auto* filter =
        reinterpret_cast<Gemv::Filter*>(memory.at(command.filters) + plane / kLanes * command.filter_bytes());
    for (uint32_t pixel = 0; pixel < command.pixels; ++pixel) {
      for (uint32_t c = 0; c < kPlaneChannels; ++c) {
        const auto* weights = reinterpret_cast<const int8_t*>(filter + 1) + c * kVectorBytes + lane * kPlaneChannels;
        int32_t sum = filter->bias[c][lane];
        for (uint32_t step = 0; step < command.depth; ++step, weights += Gemv::kStepBytes) {
          for (uint32_t k = 0; k < kPlaneChannels; ++k) sum += input(step, pixel)[k] * weights[k];
        }
        output(plane, pixel)[c] = command.range.from_half_steps(filter->scale[c][lane].half_steps(sum));
      }
    }
  }
}

}  // namespace hexane::kernels
