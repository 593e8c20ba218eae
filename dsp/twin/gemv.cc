#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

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

void run(const wire::WideGemv& command, const Memory& memory, Share share) {
  using wire::WideGemv;
  const Writer write(command.output, command.floor);
  const auto [begin, end] = share.of(command.blocks());
  for (uint32_t block = begin; block < end; ++block) {
    const auto* filter =
        reinterpret_cast<const WideGemv::Filter*>(memory.at(command.filters) + block * command.filter_bytes());
    for (uint32_t pixel = 0; pixel < command.pixels; ++pixel) {
      int32_t sums[3][kPlaneChannels * kLanes] = {};  // by the place of their byte planes
      const auto* weights = reinterpret_cast<const int8_t*>(filter + 1);
      for (uint32_t step = 0; step < command.depth; ++step) {
        for (uint32_t j = 0; j < command.weight_byte_planes; ++j, weights += wire::Gemv::kStepBytes) {
          for (uint32_t i = 0; i < command.input.byte_planes(); ++i) {
            const uint8_t* values = command.input.line(memory, step) + i * command.input.high + pixel * kPlaneChannels;
            for (uint32_t output = 0; output < kPlaneChannels * kLanes; ++output)
              each_channel([&](int k) { sums[i + j][output] += values[k] * weights[output * kPlaneChannels + k]; });
          }
        }
      }
      for (uint32_t lane = 0; lane < std::min(kLanes, command.planes - block * kLanes); ++lane) {
        Quad totals{};
        each_channel([&](int c) {
          const int32_t drop = std::clamp(filter->drop[c][lane], WideGemv::kLeastDrop, WideGemv::kMostDrop);
          int32_t total = filter->bias[c][lane];
          for (int32_t place = 0; place < 3; ++place)
            total += shifted(sums[place][c * kLanes + lane], 8 * place - drop);
          totals.channel[c] = times(total, filter->mantissa[c][lane]);
        });
        write(command.output.line(memory, block * kLanes + lane) + pixel * kPlaneChannels, totals);
      }
    }
  }
}

}  // namespace hexane::kernels
