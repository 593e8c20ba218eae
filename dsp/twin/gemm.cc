// The host device spends its time here. Operands are widened into rows of int16, because a plain dot product of those
// is what every compiler turns into its machine's SIMD multiply-add.
#include <algorithm>
#include <array>
#include <vector>

#include "dsp/kernels.h"
#include "dsp/twin/view.h"

namespace hexane::kernels {
namespace {

using wire::Gemm;

constexpr uint32_t kBlockPixels = 4 * kLanes;
constexpr uint32_t kTilePixels = 2;
using Tile = std::array<std::array<uint32_t, kPlaneChannels>, kTilePixels>;

// Copies `count` rows out of steps that are `step_bytes` apart, each step holding four values of every row.
template <typename Byte>
void widen(const Byte* steps, size_t step_bytes, uint32_t depth, uint32_t count, int16_t* rows) {
  for (uint32_t row = 0; row < count; ++row) {
    for (uint32_t step = 0; step < depth; ++step) {
      rows = std::copy_n(steps + step * step_bytes + row * kPlaneChannels, kPlaneChannels, rows);
    }
  }
}

Tile dot_products(const int16_t* pixels, const int16_t* weights, size_t length) {
  Tile sums{};
  for (size_t k = 0; k < length; ++k) {
    for (uint32_t p = 0; p < kTilePixels; ++p) {
      for (uint32_t c = 0; c < kPlaneChannels; ++c) sums[p][c] += pixels[p * length + k] * weights[c * length + k];
    }
  }
  return sums;
}

}  // namespace

void run(const Gemm& command, const Memory& memory, Share share) {
  const View input(memory, command.input);
  const View output(memory, command.output);
  const size_t length = size_t{command.depth} * kPlaneChannels;
  const uint32_t total = command.vectors * kLanes;
  std::vector<int16_t> pixels(std::min(kBlockPixels, total) * length);
  std::vector<int16_t> weights(kPlaneChannels * length);

  const auto [begin, end] = share.of(command.groups * command.group_planes);
  for (uint32_t first = 0; first < total; first += kBlockPixels) {
    const uint32_t count = std::min(kBlockPixels, total - first);
    for (uint32_t plane = begin; plane < end; ++plane) {
      if (plane == begin || plane % command.group_planes == 0) {
        widen(input(plane / command.group_planes * command.depth, first), size_t{command.input.pitch} * kVectorBytes,
              command.depth, count, pixels.data());
      }
      const auto* filter = reinterpret_cast<Gemm::Filter*>(memory.at(command.filters) + plane * command.filter_bytes());
      widen(reinterpret_cast<const int8_t*>(filter + 1), Gemm::kStepBytes, command.depth, kPlaneChannels,
            weights.data());

      for (uint32_t pixel = 0; pixel < count; pixel += kTilePixels) {
        const Tile sums = dot_products(&pixels[pixel * length], weights.data(), length);
        for (uint32_t p = 0; p < kTilePixels; ++p) {
          for (uint32_t c = 0; c < kPlaneChannels; ++c) {
            output(plane, first + pixel + p)[c] =
                command.range.from_half_steps(filter->scale[c].half_steps(wrapping_add(sums[p][c], filter->bias[c])));
          }
        }
      }
    }
  }
}

}  // namespace hexane::kernels
