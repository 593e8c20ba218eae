#include <algorithm>

#include "dsp/kernels.h"
#include "dsp/lanes/maths.h"

namespace hexane::kernels {
namespace {

// Reduces `count` bytes that are `stride` apart. Only a mean reads `scale`.
uint8_t reduce(const auto& command, const uint8_t* values, uint32_t count, size_t stride, auto scale) {
  uint8_t largest = 0;
  int32_t sum = command.bias;
  for (uint32_t i = 0; i < count; ++i) {
    largest = std::max(largest, values[i * stride]);
    sum += values[i * stride];
  }
  return command.reduction == wire::kMax ? largest : command.range.from_half_steps(scale().half_steps(sum));
}

}  // namespace

void run(const wire::Pool& command, const Memory& memory, Share share) {
  const View input(memory, command.input);
  const View output(memory, command.output);
  const auto [begin, end] = share.of(command.planes);
  for (uint32_t plane = begin; plane < end; ++plane) {
    for (uint32_t pixel = 0; pixel < command.vectors * kLanes; ++pixel) {
      for (uint32_t c = 0; c < kPlaneChannels; ++c) {
        output(plane, pixel)[c] = reduce(command, input(plane * command.taps, pixel) + c, command.taps,
                                         size_t{command.input.pitch} * kVectorBytes,
                                         [&] { return memory.at<wire::Scale>(command.scales)[pixel]; });
      }
    }
  }
}

void run(const wire::GlobalPool& command, const Memory& memory, Share share) {
  const View input(memory, command.input);
  const View output(memory, command.output);
  const auto [begin, end] = share.of(command.planes);
  for (uint32_t plane = begin; plane < end; ++plane) {
    for (uint32_t image = 0; image < command.batch; ++image) {
      for (uint32_t c = 0; c < kPlaneChannels; ++c) {
        output(plane, image)[c] = reduce(command, input(plane, image * command.pixels) + c, command.pixels,
                                         kPlaneChannels, [&] { return command.scale; });
      }
    }
  }
}

void run(const wire::GlobalMean& command, const Memory& memory, Share share) {
  const Scaler scale(command.factor);
  const Writer write(command.output, command.floor);
  const auto [begin, end] = share.of(command.planes);
  for (uint32_t plane = begin; plane < end; ++plane) {
    for (uint32_t image = 0; image < command.batch; ++image) {
      Quad totals{{command.bias, command.bias, command.bias, command.bias}};
      for (uint32_t byte_plane = 0; byte_plane < command.input.byte_planes(); ++byte_plane) {
        const uint8_t* next = command.input.line(memory, plane) + byte_plane * command.input.high +
                              image * command.pixels * kPlaneChannels;
        Quad sums{};
        for (uint32_t left = command.pixels; left > 0; --left) each_channel([&](int c) { sums.channel[c] += *next++; });
        const auto bits = static_cast<int32_t>(8 * byte_plane - command.drop);
        each_channel([&](int c) { totals.channel[c] += shifted(sums.channel[c], bits); });
      }
      each_channel([&](int c) { totals.channel[c] = scale(totals.channel[c]); });
      write(command.output.line(memory, plane) + image * kPlaneChannels, totals);
    }
  }
}

}  // namespace hexane::kernels
