#include "compiler/engines/hvx/decoder/tiles.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace hexane::hvx {
namespace {

using wire::kBlock;
using wire::kLanes;
using wire::kPlaneChannels;
using wire::kVectorBytes;
using wire::Matrix;

double largest_of(std::span<const float> values) {
  float largest = std::numeric_limits<float>::min();
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

void put_half(uint8_t* vector, uint32_t output, double value) {
  const auto half = static_cast<int16_t>(std::lround(value));
  std::memcpy(vector + output % kLanes * sizeof(int32_t) + output / kLanes * sizeof(half), &half, sizeof(half));
}

}  // namespace

void Spacing::add(int64_t length, uint32_t least_blocks) {
  const uint32_t start = blocks * kBlock;
  if (runs.empty() || runs.back().start + runs.back().length != start) runs.push_back({start, 0});
  runs.back().length += length;
  blocks += std::max<uint32_t>(least_blocks, wire::ceil_div(length, kBlock));
}

std::vector<uint32_t> Spacing::places() const {
  std::vector<uint32_t> result;
  for (const auto [start, length] : runs) {
    for (uint32_t i = 0; i < length; ++i) result.push_back(start + i);
  }
  return result;
}

wire::Real to_real(double value) {
  int exponent = 0;
  const double mantissa = std::frexp(std::max(value, 1e-300), &exponent);
  return {static_cast<uint32_t>(std::ldexp(mantissa, 31)), exponent - 31};
}

// An output's multiplier is rounded up first, and its block scales then compensate. A gap's multiplier is 0.
Matrix add_matrix(Constants& constants, const QuantisedMatrix& matrix, const Spacing& outputs) {
  const auto bits = static_cast<uint32_t>(matrix.bits);
  const auto blocks = static_cast<uint32_t>(matrix.columns / kBlock);
  const double largest_scale = Matrix::largest_scale(bits);
  Matrix packed{{},
                wire::ceil_div(outputs.blocks, 2),
                blocks,
                bits,
                std::ilogb(largest_of(matrix.scales) / largest_scale / INT16_MAX) + 1};

  std::vector<uint8_t> bytes(size_t{packed.tiles} * packed.tile_bytes());
  const int8_t* step = matrix.integers.data();
  for (size_t row = 0; const uint32_t place : outputs.places()) {
    const std::span scales = std::span(matrix.scales).subspan(row++ * blocks, blocks);
    const double multiplier = std::ceil(std::ldexp(largest_of(scales) / largest_scale, -packed.exponent));
    const double unit = std::ldexp(multiplier, packed.exponent);
    const uint32_t output = place % Matrix::kTile;
    const uint32_t half = output / kLanes;
    uint8_t* vector = &bytes[size_t{place / Matrix::kTile} * packed.tile_bytes()];
    put_half(vector, output, multiplier);
    vector += kVectorBytes;
    for (const float scale : scales) {
      uint8_t* const lane = vector + (bits == 8 ? half : 0) * kVectorBytes + output % kLanes * kPlaneChannels;
      for (uint32_t i = 0; i < kBlock; ++i) {
        lane[i / kPlaneChannels * (bits / 4) * kVectorBytes + i % kPlaneChannels] |= (*step++ + (1 << (bits - 1)))
                                                                                     << (bits == 4 ? 4 * half : 0);
      }
      vector += Matrix::block_vectors(bits) * kVectorBytes;
      put_half(vector - kVectorBytes, output, scale / unit);
    }
  }
  packed.start = constants.add(bytes);
  return packed;
}

wire::Address add_row(Constants& constants, std::span<const float> values, const Spacing& spacing) {
  // A bias is read in whole tiles.
  std::vector<int32_t> words((1 + wire::ceil_div(spacing.blocks, 2) * 2) * kLanes);
  words[0] = std::ilogb(largest_of(values)) + 1 - 30;
  for (size_t i = 0; const uint32_t place : spacing.places())
    words[kLanes + place] = static_cast<int32_t>(std::ldexp(double{values[i++]}, -words[0]));
  return constants.add(bytes_of(words));
}

wire::Address add_rope_table(Constants& constants, std::span<const float> inv_freq, uint32_t capacity) {
  const size_t pitch = wire::ceil_div(inv_freq.size(), kLanes) * kLanes;
  std::vector<std::array<int16_t, 2>> table(capacity * pitch);
  const auto q15 = [](double value) {
    return static_cast<int16_t>(std::min<int64_t>(std::lround(value * 0x8000), INT16_MAX));
  };
  for (size_t position = 0; position < capacity; ++position) {
    for (size_t i = 0; i < inv_freq.size(); ++i) {
      const double angle = static_cast<double>(position) * inv_freq[i];
      table[position * pitch + i] = {q15(std::sin(angle)), q15(std::cos(angle))};
    }
  }
  return constants.add(bytes_of(table));
}

}  // namespace hexane::hvx
