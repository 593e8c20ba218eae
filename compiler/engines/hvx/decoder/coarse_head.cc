// Two bits leave an error a third the size of what they round, so three things keep that small:
//
// - The mean row is taken out, since it adds the same to every logit.
// - Each row's error on the mean input is known, and goes into a bias.
// - Channels are scaled so that weights and inputs vary alike, and then rotated, which makes a row's weights nearly
//   Gaussian, so that one scale serves them all.
//
// Some error remains, and more in a long row. So a score is an upper confidence bound on its logit.
#include "compiler/engines/hvx/decoder/coarse_head.h"

#include <cmath>
#include <numeric>

#include "compiler/engines/hvx/decoder/tiles.h"
#include "compiler/transforms/rotate.h"

namespace hexane::hvx {
namespace {

using wire::CoarseGemm;
using wire::kLanes;
using wire::kPlaneChannels;
using wire::kVectorBytes;
using wire::Strands;

constexpr size_t kRotation = 2 * wire::kBlock;
constexpr size_t kTileRows = kLanes * Strands::kOutputs;

float dot(std::span<const float> a, std::span<const float> b) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < a.size(); ++i) sum += a[i] * b[i];
  return sum;
}

// Each channel times its factor, filled up with zeros, and rotated.
std::vector<float> transformed(std::span<const float> row, std::span<const float> factors) {
  std::vector<float> result(wire::ceil_div(row.size(), kRotation) * kRotation);
  for (size_t i = 0; i < row.size(); ++i) result[i] = row[i] * factors[i] * 0.125F;
  walsh_hadamard(result, kRotation);
  return result;
}

// The mean row, and the factor of each channel of the inputs, by which the weights are divided.
struct Equalisation {
  Equalisation(const QuantisedMatrix& head, std::span<const float> deviation)
      : mean_row(deviation.size()), gains(deviation.size()), inverse_gains(deviation.size()) {
    constexpr int64_t kSampledRows = 8192;
    const int64_t stride = std::max<int64_t>(head.rows / kSampledRows, 1);
    const auto count = static_cast<float>(wire::ceil_div(head.rows, stride));
    std::vector<float> squares(deviation.size());
    for (int64_t number = 0; number < head.rows; number += stride) {
      for (size_t i = 0; const float weight : head.dequantised(number, 1, std::ssize(deviation))) {
        mean_row[i] += weight / count;
        squares[i++] += weight * weight / count;
      }
    }
    // Another text may stir a channel that was quiet in the sample, so none counts as much quieter than most.
    const auto size = static_cast<float>(deviation.size());
    const float least_input = std::accumulate(deviation.begin(), deviation.end(), 1e-9F) / size / 4;
    const float least_square = std::accumulate(squares.begin(), squares.end(), 1e-18F) / size / 256;
    for (size_t i = 0; i < deviation.size(); ++i) {
      const float weight_deviation = std::sqrt(std::max(squares[i] - mean_row[i] * mean_row[i], least_square));
      gains[i] = std::sqrt(weight_deviation / std::max(deviation[i], least_input));
      inverse_gains[i] = 1 / gains[i];
    }
  }

  std::vector<float> mean_row;
  std::vector<float> gains;
  std::vector<float> inverse_gains;
};

struct RowFactors {
  float scale;
  float bias;
};

// Gives each weight one of the levels -3, -1, 1 and 3, at the spacing that is best for a Gaussian. The scale makes the
// error orthogonal to the row, so that a high logit, whose input lies along the row, is not underrated.
RowFactors round_row(std::span<const float> row, std::span<const float> mean_input, float input_deviation,
                     std::span<float> levels) {
  constexpr float kMargin = 3;  // standard deviations of the score's error
  const float energy = dot(row, row);
  const float edge = std::sqrt(energy / static_cast<float>(row.size()));
  for (size_t i = 0; i < row.size(); ++i) levels[i] = std::copysign(std::abs(row[i]) > edge ? 3.0F : 1.0F, row[i]);
  const float scale = energy > 0 ? energy / dot(levels, row) : 0;
  const float error = std::sqrt(std::max(scale * scale * dot(levels, levels) - energy, 0.0F));
  return {scale, dot(row, mean_input) - scale * dot(levels, mean_input) + kMargin * error * input_deviation};
}

// Where an output is in the first of its tile's vectors, and which of its strand's four it is.
std::pair<size_t, uint32_t> place_of(uint32_t output, size_t tile_bytes) {
  const uint32_t strand = Strands::strand_of(output);
  return {strand / kLanes * tile_bytes + strand % kLanes * kPlaneChannels, Strands::place_of(output)};
}

}  // namespace

CoarseHead add_coarse_head(Constants& constants, const QuantisedMatrix& head, const ChannelStatistics& inputs) {
  const auto& [mean, deviation] = inputs;
  const Equalisation equalisation(head, deviation);
  const std::vector<float> mean_input = transformed(mean, equalisation.gains);
  const std::vector<float> spread = transformed(deviation, equalisation.gains);
  const float input_deviation = std::sqrt(dot(spread, spread) / static_cast<float>(spread.size()));
  CoarseHead coarse{add_row(constants, equalisation.gains, Spacing(std::ssize(mean))),
                    {},
                    static_cast<uint32_t>(mean_input.size() / wire::kBlock),
                    static_cast<uint32_t>(wire::ceil_div(head.rows, kTileRows)),
                    0,
                    {}};
  const size_t tile_bytes = CoarseGemm{{{}, coarse.blocks}, {}, 0, {}}.tile_bytes();
  std::vector<uint8_t> bytes(coarse.tiles * tile_bytes);

  std::vector<RowFactors> factors;
  std::vector<float> levels(mean_input.size());
  for (uint32_t output = 0; output < head.rows; ++output) {
    std::vector<float> row = head.dequantised(output, 1, std::ssize(mean));
    std::ranges::transform(row, equalisation.mean_row, row.begin(), std::minus());
    factors.push_back(round_row(transformed(row, equalisation.inverse_gains), mean_input, input_deviation, levels));
    const auto [lane, place] = place_of(output, tile_bytes);
    uint8_t* const weights = &bytes[lane + Strands::kOutputs * kVectorBytes];
    for (size_t i = 0; i < levels.size(); ++i)
      weights[i / kPlaneChannels * kVectorBytes + i % kPlaneChannels] |= (static_cast<int>(levels[i]) + 3) / 2
                                                                         << 2 * place;
  }

  // A score has room for an input 64 times as long as a usual one, and lying along the longest row.
  float largest_scale = std::numeric_limits<float>::min();
  float largest_bias = 0;
  for (const auto [scale, bias] : factors) {
    largest_scale = std::max(largest_scale, scale);
    largest_bias = std::max(largest_bias, std::abs(bias));
  }
  const double input_length = std::sqrt(dot(mean_input, mean_input) + dot(spread, spread));
  const double reach = 64 * input_length * 2 * largest_scale * std::sqrt(levels.size());
  const int unit = std::ilogb(std::max({std::ldexp(reach, -30),
                                        std::ldexp(largest_bias / INT16_MAX, -CoarseGemm::kBiasBits) * 1.0, 1e-30})) +
                   1;
  const int scale_exponent = std::ilogb(double{largest_scale} / INT16_MAX) + 1;
  coarse.exponent = scale_exponent - unit;

  // Outputs past the last have the least bias.
  for (uint32_t output = 0; output < coarse.tiles * kTileRows; ++output) {
    std::array<int16_t, 2> halves{INT16_MIN, 0};
    if (output < head.rows) {
      halves = {
          static_cast<int16_t>(std::lround(std::ldexp(double{factors[output].bias}, -unit - CoarseGemm::kBiasBits))),
          static_cast<int16_t>(std::lround(std::ldexp(double{factors[output].scale}, -scale_exponent)))};
    }
    const auto [lane, place] = place_of(output, tile_bytes);
    std::ranges::copy(bytes_of(halves), &bytes[lane + place * kVectorBytes]);
  }
  coarse.weights = constants.add(bytes);

  // A large vocabulary has more tokens that the error can lift above the best; a small one must still save bytes.
  const uint32_t strands = coarse.tiles * kLanes;
  const uint32_t count = std::min(std::max(strands / 24, 1024U), strands / 2);
  coarse.candidates = {wire::ceil_div(count, Strands::kInTile) * Strands::kInTile};
  return coarse;
}

}  // namespace hexane::hvx
