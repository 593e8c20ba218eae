// Rounding a matrix of weights: the one place where that is done, for any model and engine.
#pragma once

#include "compiler/ir/weights.h"
#include "compiler/quant/weights/hessian.h"

namespace hexane {

struct WeightFormat {
  enum class Scales {
    kRow,            // one for each row, with 10 significant bits, so that multipliers made of it are exact on any chip
    kRowTimesBlock,  // that, times a whole number from 1 to 16 for each block, as in Qualcomm's LPBQ
    kBlock,          // any float for each block, as in GGUF's Q4_0 and Q8_0
  };

  int bits = 8;
  Scales scales = Scales::kRow;

  // The run that a Hessian must be factorised with. Where GPTQ fits each block's scale, it takes a block at a time.
  size_t gptq_run() const { return scales == Scales::kBlock && bits < 8 ? QuantisedMatrix::kBlock : 1; }

  auto operator<=>(const WeightFormat&) const = default;
};

// Replaces weights [outputs, columns] by their integers: by GPTQ if there is a Hessian, and otherwise the nearest.
// Returns the error that is left in each output, which only a Hessian can tell.
std::vector<Hessian::Error> round_weights(std::span<float> weights, size_t columns, const Hessian::Levels& levels,
                                          const Hessian* hessian, std::span<const float> drift = {});

// Chooses the scales, and rounds. It reads a few rows on each core at a time, so an embedding is never all in float.
using RowReader = std::function<std::vector<float>(int64_t first, int64_t count)>;
QuantisedMatrix quantise_matrix(const RowReader& read, int64_t rows, int64_t columns, WeightFormat format,
                                const Hessian* hessian = nullptr, std::span<const float> drift = {});
QuantisedMatrix quantise_matrix(const Tensor& matrix, WeightFormat format, const Hessian* hessian = nullptr,
                                std::span<const float> drift = {});

// With few levels, from `lowest` to `highest`, clipping the largest weights is worth a finer step for the rest.
double least_error_scale(std::span<const float> weights, double full_scale, float lowest, float highest);

// The next scale up at which `scale * factor` lies just above a number of `bits` significant bits.
double with_exact_multiplier(double scale, double factor, int bits);

}  // namespace hexane
