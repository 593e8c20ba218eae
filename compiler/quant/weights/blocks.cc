#include "compiler/quant/weights/blocks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "dsp/wire/memory.h"

namespace hexane {
namespace {

constexpr int64_t kBlock = BlockMatrix::kBlock;
using Block = std::array<float, kBlock>;

// Without a call, so that it vectorises: adding this much leaves a float no fraction.
float nearest(float value, float least) {
  constexpr float kWhole = 0x1.8p23F;
  return std::min(std::max(value, least), -least - 1) + kWhole - kWhole;
}

// The largest weight takes the negative end, which has a step more. With 4 bits it pays to try it a little either side
// of that end, and to fit the scale to the steps that come of each.
float best_scale(const Block& weights, const Block& importance, int bits) {
  const float extreme = *std::ranges::max_element(weights, {}, [](float x) { return std::abs(x); });
  const auto least = static_cast<float>(-(1 << (bits - 1)));
  float best = extreme / least;
  if (bits == 8 || std::abs(best) < std::numeric_limits<float>::min()) return best;

  float most_explained = 0;
  for (const float end : {-8.0F, -7.0F, -7.35F, -7.7F, -8.3F, -8.6F, -9.0F}) {
    float products = 0;
    float squares = 0;
#pragma omp simd reduction(+ : products, squares)
    for (int64_t i = 0; i < kBlock; ++i) {
      const float relative = weights[i] / extreme;
      const float step = nearest(relative * end, least);
      products += importance[i] * step * relative;
      squares += importance[i] * step * step;
    }
    if (products * products <= most_explained * squares) continue;
    most_explained = products * products / squares;
    best = products / squares * extreme;
  }
  return best;
}

// With nothing known of the inputs, large weights are taken to matter more.
Block guessed_importance(const Block& weights) {
  float largest = std::numeric_limits<float>::min();
  for (const float weight : weights) largest = std::max(largest, std::abs(weight));
  Block importance;
  std::ranges::transform(weights, importance.begin(), [&](float x) { return 0.1F + x / largest * (x / largest); });
  return importance;
}

Block block_of(std::span<const float> row, int64_t first) {
  Block block{};
  std::ranges::copy(row.subspan(first, std::min<size_t>(kBlock, row.size() - first)), block.begin());
  return block;
}

}  // namespace

BlockMatrix to_blocks(std::span<const float> weights, int64_t columns, int bits, const Covariance* inputs) {
  BlockMatrix matrix{std::ssize(weights) / columns, wire::ceil_div(columns, kBlock) * kBlock, bits};
  const std::vector<float> powers = inputs != nullptr ? inputs->powers() : std::vector<float>();
  const auto least = static_cast<float>(-(1 << (bits - 1)));
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t first = 0; first < columns; first += kBlock) {
      const Block block = block_of(weights.subspan(row * columns, columns), first);
      matrix.scales.push_back(
          best_scale(block, inputs != nullptr ? block_of(powers, first) : guessed_importance(block), bits));
    }
  }

  std::vector<float> compensated;
  if (inputs != nullptr) {
    compensated.assign(weights.begin(), weights.end());
    inputs->round(compensated, {least, -least - 1, matrix.scales, kBlock});
    weights = compensated;
  }
  matrix.steps.resize(matrix.rows * matrix.columns);
  for (size_t index = 0; index < matrix.scales.size(); ++index) {
    const auto place = static_cast<int64_t>(index * kBlock);
    const Block block = block_of(weights.subspan(place / matrix.columns * columns, columns), place % matrix.columns);
    const float scale = matrix.scales[index];
    if (std::abs(scale) < std::numeric_limits<float>::min()) continue;
    std::ranges::transform(block, &matrix.steps[place],
                           [&](float weight) { return static_cast<int8_t>(nearest(weight / scale, least)); });
  }
  return matrix;
}

std::vector<float> to_floats(const BlockMatrix& matrix, int64_t columns) {
  std::vector<float> weights(matrix.rows * columns);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0, i = row * matrix.columns; column < columns; ++column, ++i)
      weights[row * columns + column] = static_cast<float>(matrix.steps[i]) * matrix.scales[i / kBlock];
  }
  return weights;
}

void append_rows(BlockMatrix& matrix, BlockMatrix rows) {
  if (matrix.rows == 0) {
    matrix = std::move(rows);
    return;
  }
  matrix.rows += rows.rows;
  matrix.bits = std::max(matrix.bits, rows.bits);
  matrix.steps.insert(matrix.steps.end(), rows.steps.begin(), rows.steps.end());
  matrix.scales.insert(matrix.scales.end(), rows.scales.begin(), rows.scales.end());
}

}  // namespace hexane
