#include "compiler/engines/hvx/decoder/tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "compiler/ir/unsupported.h"
#include "dsp/wire/hybrid.h"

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

void put_half(uint8_t* vector, uint32_t output, int64_t value) {
  const auto half = static_cast<int16_t>(value);
  std::memcpy(vector + output % kLanes * sizeof(int32_t) + output / kLanes * sizeof(half), &half, sizeof(half));
}

uint32_t wire_format(BlockFormat format) {
  if (format.kind == BlockFormat::Kind::kNonlinear) return Matrix::kNonlinear4;
  return format.kind == BlockFormat::Kind::kAffine ? Matrix::kAffine4 + format.bits - 4 : format.bits;
}

// One output's block, as Matrix describes it. Fewer than 8 bits are at the top of their bytes.
struct Block {
  std::array<uint8_t, kBlock> stored;
  float scale;
  int32_t zero_point = 0;  // in eighths
};

Block symmetric_block(std::span<const int8_t, kBlock> integers, float scale, int bits) {
  Block block{{}, scale};
  for (uint32_t i = 0; i < kBlock; ++i) block.stored[i] = (integers[i] << (8 - bits)) + 128;
  return block;
}

Block nonlinear_block(std::span<const int8_t, kBlock> integers, float scale) {
  constexpr int32_t kZeroPoint = Matrix::kLevels[0] + BlockFormat::kLevels[0];  // in sixteenths
  static constexpr auto kIndices = [] {
    std::array<uint8_t, 256> indices{};
    for (uint32_t i = 0; i < std::size(Matrix::kLevels); ++i) indices[Matrix::kLevels[i]] = i << 4;
    return indices;
  }();
  Block block{{}, -16 * scale, kZeroPoint / 2};
  for (uint32_t i = 0; i < kBlock; ++i) block.stored[i] = kIndices[kZeroPoint - integers[i]];
  return block;
}

// A zero point in the upper half of the integers' range is brought to the lower by mirroring them. Returns nothing if
// it is outside their range, or so far from most of them that a sum could pass 16 bits.
std::optional<Block> affine_block(std::span<const int8_t, kBlock> integers, float scale, float offset, int bits) {
  const int32_t unit = 1 << (8 - bits);  // these three are in sixteenths
  const int32_t top = 256 - unit;
  const float zero = offset == 0 ? 0 : -offset / scale * static_cast<float>(unit);
  if (zero < 0 || zero > static_cast<float>(top)) return std::nullopt;

  const bool mirrors = 2 * zero > static_cast<float>(top);
  Block block{{},
              scale * (mirrors ? -16.0F : 16.0F) / static_cast<float>(unit),
              static_cast<int32_t>((mirrors ? static_cast<float>(top) - zero : zero) + 1) / 2};
  int32_t reach = 0;
  for (uint32_t i = 0; i < kBlock; ++i) {
    block.stored[i] = mirrors ? top - integers[i] * unit : integers[i] * unit;
    reach += std::abs(block.stored[i] - 2 * block.zero_point);
  }
  return reach * INT8_MAX / 16 < INT16_MAX - 1 ? std::optional(block) : std::nullopt;
}

// For the rare block, nearly all of one sign, that affine_block cannot keep. It is rounded again, about the middle.
Block centred_block(std::span<const int8_t, kBlock> integers, float scale, float offset, int bits) {
  const auto weight = [&](int8_t integer) { return double{scale} * integer + offset; };
  const int32_t unit = 1 << (8 - bits);
  const double extreme = weight(std::ranges::max(integers, {}, [&](int8_t x) { return std::abs(weight(x)); }));
  Block block{{}, static_cast<float>(extreme / 8), (128 - unit) / 2};
  for (uint32_t i = 0; i < kBlock; ++i) {
    const int64_t steps = extreme == 0 ? 0 : std::lround(weight(integers[i]) / extreme * 128 / unit);
    block.stored[i] = std::max<int64_t>((steps - 1) * unit + 128, 0);
  }
  return block;
}

Block block_of(const QuantisedMatrix& matrix, size_t index, BlockFormat format) {
  const std::span<const int8_t, kBlock> integers(&matrix.integers[index * kBlock], kBlock);
  const float scale = matrix.scales[index];
  if (format.kind == BlockFormat::Kind::kSymmetric) return symmetric_block(integers, scale, format.bits);
  if (format.kind == BlockFormat::Kind::kNonlinear) return nonlinear_block(integers, scale);
  const std::optional<Block> kept = affine_block(integers, scale, matrix.offsets[index], format.bits);
  return kept ? *kept : centred_block(integers, scale, matrix.offsets[index], format.bits);
}

// The inverse of `unpacked` in dsp/lanes/blocks.h.
void put_block(uint8_t* vectors, uint32_t format, uint32_t output, const Block& block, double unit) {
  constexpr uint32_t kEachByte = 0x01010101;
  const uint32_t half = output / kLanes;
  const uint32_t extra = Matrix::bits(format) - 4;
  const auto put = [&](uint32_t vector, uint32_t bits) {
    uint8_t* const lane = vectors + vector * kVectorBytes + output % kLanes * kPlaneChannels;
    for (uint32_t i = 0; i < kPlaneChannels; ++i) lane[i] |= bits >> 8 * i;
  };
  const auto fours = std::bit_cast<std::array<uint32_t, Matrix::kSteps>>(block.stored);
  for (uint32_t step = 0; step < Matrix::kSteps; ++step) {
    if (format == Matrix::kSymmetric8) {
      put(2 * step + half, fours[step]);
      continue;
    }
    put(step, (fours[step] >> 4 & 15 * kEachByte) << 4 * half);
    const uint32_t bit = (2 * step + half) * extra;
    if (extra > 0) put(Matrix::kSteps + bit / 8, (fours[step] & 15 * kEachByte) >> (4 - extra) << bit % 8);
  }

  uint8_t* const scales = vectors + (Matrix::block_vectors(format) - 1) * kVectorBytes;
  const double scale = block.scale / unit;
  if (!Matrix::has_zero_points(format)) return put_half(scales, output, std::lround(scale));
  // The nearest number that ends in the zero point.
  constexpr int32_t kApart = Matrix::kZeroPointMask + 1;
  const double upper =
      std::clamp<double>((2 * scale - block.zero_point) / kApart, INT16_MIN / kApart, INT16_MAX / kApart);
  put_half(scales, output, scale == 0 ? 0 : std::lround(upper) * kApart + block.zero_point);
}

std::vector<uint8_t> strands_of(const Matrix& matrix, Bytes tiles) {
  using wire::Strands;
  constexpr size_t kPart = kVectorBytes / Strands::kInTile;
  const Strands strands{matrix};
  std::vector<uint8_t> bytes(size_t{matrix.tiles} * strands.tile_bytes());
  for (size_t strand = 0; strand < strands.count(); ++strand) {
    const uint8_t* const first =
        &tiles[strand / Strands::kInTile * matrix.tile_bytes() + strand % Strands::kInTile * kPart];
    for (size_t vector = 0; vector < matrix.tile_bytes() / kVectorBytes; ++vector)
      std::memcpy(&bytes[strand * strands.strand_bytes() + vector * kPart], first + vector * kVectorBytes, kPart);
  }
  return bytes;
}

}  // namespace

void Spacing::add(int64_t length, uint32_t least_blocks) {
  const uint32_t start = blocks * kBlock;
  if (runs.empty() || runs.back().start + runs.back().length != start) runs.push_back({start, 0});
  runs.back().length += length;
  blocks += std::max<uint32_t>(least_blocks, wire::ceil_div(length, kBlock));
}

Spacing Spacing::of_heads(int64_t count, int64_t length, uint32_t least_blocks) {
  Spacing spacing;
  for (int64_t head = 0; head < count; ++head) spacing.add(length, least_blocks);
  return spacing;
}

void Spacing::add(const Spacing& other) {
  const uint32_t first = blocks;
  for (const auto [start, length] : other.runs) {
    blocks = first + start / kBlock;
    add(length);
  }
  blocks = first + other.blocks;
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

std::vector<FormatBand> bands_of(const LazyWeights& weights) {
  std::vector<FormatBand> bands;
  for (size_t i = 0; i < weights.parts.size(); ++i) {
    if (bands.empty() || bands.back().format != weights.formats.at(i)) bands.push_back({0, weights.formats.at(i)});
    bands.back().rows += weights.parts[i].rows;
  }
  return bands;
}

// An output's multiplier is rounded up first, and its block scales then compensate. A gap's multiplier is 0.
std::vector<Matrix> add_matrices(Constants& constants, const QuantisedMatrix& matrix,
                                 const std::vector<FormatBand>& bands, const Spacing& outputs, bool in_strands) {
  const auto blocks = static_cast<uint32_t>(matrix.columns / kBlock);
  std::vector<double> least_units;  // of each row's scales
  int32_t exponent = INT32_MIN;     // of the products
  for (const auto [rows, format] : bands) {
    for (int64_t row = 0; row < rows; ++row) {
      float largest = std::numeric_limits<float>::min();
      for (size_t i = 0; i < blocks; ++i)
        largest = std::max(largest, std::abs(block_of(matrix, least_units.size() * blocks + i, format).scale));
      least_units.push_back(double{largest} / Matrix::largest_scale(wire_format(format)));
      exponent = std::max(exponent,
                          std::ilogb(least_units.back() / INT16_MAX) + 1 + Matrix::dropped_bits(wire_format(format)));
    }
  }

  const std::vector<uint32_t> places = outputs.places();
  std::vector<Matrix> matrices;
  for (size_t row = 0; const auto [rows, format] : bands) {
    const size_t end = row + rows;
    const uint32_t first_tile = places[row] / Matrix::kTile;
    const uint32_t end_place = end < places.size() ? places[end] : outputs.blocks * kBlock;
    if (places[row] % Matrix::kTile != 0) refuse("its parts differ in format, and do not start on tiles");
    Matrix packed{{}, wire::ceil_div(end_place, Matrix::kTile) - first_tile, blocks, wire_format(format), exponent};
    packed.exponent -= Matrix::dropped_bits(packed.format);

    std::vector<uint8_t> bytes(size_t{packed.tiles} * packed.tile_bytes());
    for (; row < end; ++row) {
      const double multiplier = std::ceil(std::ldexp(least_units[row], -packed.exponent));
      const double unit = std::ldexp(multiplier, packed.exponent);
      const uint32_t output = places[row] % Matrix::kTile;
      uint8_t* const tile = &bytes[size_t{places[row] / Matrix::kTile - first_tile} * packed.tile_bytes()];
      put_half(tile, output, static_cast<int64_t>(multiplier));
      for (size_t i = 0; i < blocks; ++i) {
        put_block(tile + (1 + i * Matrix::block_vectors(packed.format)) * kVectorBytes, packed.format, output,
                  block_of(matrix, row * blocks + i, format), unit);
      }
    }
    packed.start = constants.add(in_strands ? strands_of(packed, bytes) : std::move(bytes));
    matrices.push_back(packed);
  }
  return matrices;
}

wire::Address add_row(Constants& constants, std::span<const float> values, const Spacing& spacing) {
  // A bias is read in whole tiles.
  std::vector<int32_t> words((1 + wire::ceil_div(spacing.blocks, 2) * 2) * kLanes);
  words[0] = std::ilogb(largest_of(values)) + 1 - 30;
  for (size_t i = 0; const uint32_t place : spacing.places())
    words[kLanes + place] = static_cast<int32_t>(std::ldexp(double{values[i++]}, -words[0]));
  return constants.add(bytes_of(words));
}

wire::Address add_taps(Constants& constants, const Tensor& weights, const Spacing& channels) {
  const size_t taps = weights.shape().back(), pitch = size_t{channels.blocks} * kBlock;
  const std::vector<uint32_t> places = channels.places();
  std::vector<float> row(taps * pitch);
  for (size_t i = 0; i < places.size() * taps; ++i)
    row[i % taps * pitch + places[i / taps]] = weights.values<float>()[i];
  return add_row(constants, row, Spacing(std::ssize(row)));
}

wire::Address add_decays(Constants& constants, const Tensor& a_log, const Tensor& dt_bias) {
  constexpr float kLargest = 127;
  std::vector<wire::DeltaRule::Decay> decays;
  for (const float bias : dt_bias.values<float>()) {
    if (std::abs(bias) > kLargest) refuse("its dt_bias is {}, and the limit is {}", bias, kLargest);
    const float log = std::min(a_log.values<float>()[decays.size()], kLargest);
    decays.push_back({to_real(std::exp(double{log})), static_cast<int32_t>(std::ldexp(bias, 24))});
  }
  return constants.add(bytes_of(decays));
}

wire::Address add_rope_tables(Constants& constants, std::span<const Tensor> inv_freqs, uint32_t capacity) {
  const size_t pitch = wire::ceil_div(inv_freqs.front().shape()[0], kLanes) * kLanes;
  std::vector<std::array<int16_t, 2>> table(inv_freqs.size() * capacity * pitch);
  const auto q15 = [](double value) {
    return static_cast<int16_t>(std::min<int64_t>(std::lround(value * 0x8000), INT16_MAX));
  };
  for (size_t row = 0; row < inv_freqs.size() * capacity; ++row) {
    for (size_t i = 0; const float frequency : inv_freqs[row / capacity].values<float>()) {
      const double angle = static_cast<double>(row % capacity) * frequency;
      table[row * pitch + i++] = {q15(std::sin(angle)), q15(std::cos(angle))};
    }
  }
  return constants.add(bytes_of(table));
}

}  // namespace hexane::hvx
