#include "compiler/quant/weights/matrix.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "compiler/interpreter/parallel.h"

namespace hexane {
namespace {

constexpr int64_t kBlock = QuantisedMatrix::kBlock;
using Block = std::array<float, kBlock>;

// Rounds and clamps without a call, so that it vectorises: adding kWhole leaves a float no fraction.
float nearest(float value, float least, float largest) {
  constexpr float kWhole = 0x1.8p23F;
  return std::min(std::max(value, least), largest) + kWhole - kWhole;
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
      const float step = nearest(relative * end, least, -least - 1);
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

void add_block_scales(std::span<const float> row, int bits, std::vector<float>& scales) {
  for (int64_t first = 0; first < std::ssize(row); first += kBlock) {
    const Block block = block_of(row, first);
    scales.push_back(best_scale(block, guessed_importance(block), bits));
  }
}

void add_row_scales(std::span<const float> row, int bits, size_t group, float most_factor, std::vector<float>& scales) {
  constexpr int kScaleBits = 10;
  const auto largest = static_cast<float>((1 << (bits - 1)) - 1);
  std::vector<double> best;
  for (size_t start = 0; start < row.size(); start += group) {
    const std::span weights = row.subspan(start, group);
    const auto [low, high] = std::ranges::minmax(weights);
    const double full = std::max({high / largest, -low / (largest + 1), 1e-15F});
    best.push_back(bits < 8 ? least_error_scale(weights, full, -largest - 1, largest) : full);
  }
  const auto unit = static_cast<float>(with_exact_multiplier(std::ranges::max(best) / most_factor, 1, kScaleBits));
  for (const double scale : best) scales.push_back(unit * std::clamp<float>(std::rint(scale / unit), 1, most_factor));
}

// Fills in the matrix from its row `first`.
void quantise_rows(std::vector<float> weights, int64_t columns, WeightFormat format, const Hessian* hessian,
                   std::span<const float> drift, int64_t first, QuantisedMatrix& matrix) {
  const int64_t rows = std::ssize(weights) / columns;
  const int64_t groups = matrix.columns / matrix.group;
  const auto row = [&](int64_t number) { return std::span(weights).subspan(number * columns, columns); };
  const bool fits_scales = hessian != nullptr && format.gptq_run() > 1;
  std::vector<float> scales(fits_scales ? rows * groups : 0);
  for (int64_t number = 0; number < rows && !fits_scales; ++number) {
    if (format.scales == WeightFormat::Scales::kBlock) {
      add_block_scales(row(number), format.bits, scales);
    } else {
      add_row_scales(row(number), format.bits, matrix.group, format.scales == WeightFormat::Scales::kRow ? 1 : 16,
                     scales);
    }
  }
  const auto least = static_cast<float>(-(1 << (format.bits - 1)));
  round_weights(weights, columns, {least, -least - 1, scales, static_cast<size_t>(matrix.group), fits_scales}, hessian,
                drift);
  std::ranges::copy(scales, &matrix.scales[first * groups]);
  for (int64_t number = 0; number < rows; ++number) {
    std::ranges::transform(row(number), &matrix.integers[(first + number) * matrix.columns],
                           [](float integer) { return static_cast<int8_t>(integer); });
  }
}

}  // namespace

std::vector<Hessian::Error> round_weights(std::span<float> weights, size_t columns, const Hessian::Levels& levels,
                                          const Hessian* hessian, std::span<const float> drift) {
  std::vector<Hessian::Error> errors;
  if (hessian != nullptr) errors = hessian->round(weights, levels, drift);
  const size_t group = levels.scales.empty() ? columns : levels.run;
  for (size_t row = 0, next = 0; row < weights.size(); row += columns) {
    for (size_t start = 0; start < columns; start += group) {
      const float scale = levels.scales.empty() ? 1 : levels.scales[next++];
      const bool is_zero = std::abs(scale) < std::numeric_limits<float>::min();
      for (float& weight : weights.subspan(row + start, std::min(group, columns - start)))
        weight = is_zero ? 0 : nearest(weight / scale, levels.least, levels.largest);
    }
  }
  return errors;
}

QuantisedMatrix quantise_matrix(const RowReader& read, int64_t rows, int64_t columns, WeightFormat format,
                                const Hessian* hessian, std::span<const float> drift) {
  constexpr int64_t kPanel = Hessian::kPanelOutputs;
  const int64_t group = format.scales == WeightFormat::Scales::kRow ? columns : kBlock;
  QuantisedMatrix matrix{rows, (columns + group - 1) / group * group, format.bits, group};
  matrix.integers.resize(rows * matrix.columns);
  matrix.scales.resize(rows * matrix.columns / group);
  parallel_for((rows + kPanel - 1) / kPanel, [&](size_t number) {
    const int64_t first = static_cast<int64_t>(number) * kPanel;
    quantise_rows(read(first, std::min(kPanel, rows - first)), columns, format, hessian,
                  drift.empty() ? drift : drift.subspan(first * columns), first, matrix);
  });
  return matrix;
}

QuantisedMatrix quantise_matrix(const Tensor& matrix, WeightFormat format, const Hessian* hessian,
                                std::span<const float> drift) {
  const int64_t columns = matrix.shape()[1];
  const auto read = [&](int64_t first, int64_t count) {
    const std::span rows = matrix.values<float>().subspan(first * columns, count * columns);
    return std::vector(rows.begin(), rows.end());
  };
  return quantise_matrix(read, matrix.shape()[0], columns, format, hessian, drift);
}

double least_error_scale(std::span<const float> weights, double full_scale, float lowest, float highest) {
  const auto error = [&](double scale) {
    const auto step = static_cast<float>(scale);
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (size_t i = 0; i < weights.size(); ++i) {  // NOLINT(modernize-loop-convert): GCC's omp simd needs an index
      const float weight = weights[i];
      const float largest = weight < 0 ? -lowest : highest;
      const float steps = std::abs(weight) / step;
      // NOLINTNEXTLINE(bugprone-incorrect-roundings): never negative
      const float missed = steps - static_cast<float>(static_cast<int>((steps < largest ? steps : largest) + 0.5F));
      total += missed * missed;
    }
    return total * scale * scale;
  };
  double best = full_scale;
  double least = error(best);
  for (int twentieths = 19; twentieths >= 8; --twentieths) {
    const double scale = full_scale * twentieths / 20;
    if (const double candidate = error(scale); candidate < least) {
      least = candidate;
      best = scale;
    }
  }
  return best;
}

double with_exact_multiplier(double scale, double factor, int bits) {
  int exponent = 0;
  const double mantissa = std::ceil(std::ldexp(std::frexp(scale * factor, &exponent), bits));
  return std::ldexp(mantissa, exponent - bits) * (1 + 0x1p-18) / factor;
}

}  // namespace hexane
