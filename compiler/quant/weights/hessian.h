// GPTQ. A layer's inputs are correlated, so the error that rounding one weight makes can largely be cancelled by
// rounding the others the right way.
#pragma once

#include <span>
#include <vector>

#include "compiler/quant/weights/gemm.h"

namespace hexane {

// GPTQ's Hessian: the covariance of the inputs that a layer's weights multiply. Only blocks along the diagonal are
// kept.
class Hessian {
 public:
  static constexpr size_t kPanelOutputs = 96;  // are rounded together, and stay in the cache

  // Each group of outputs has `row` inputs of its own, in blocks of at most `block`.
  Hessian(size_t groups, size_t row, size_t block);

  // `inputs` has `count` observations of the first input, then of the second, and so on. It is overwritten.
  void add(std::span<float> inputs, size_t count);

  // In place of `add`, where there is no bias to take up the mean error. `rows` has one observation after another.
  void add_uncentred(std::span<const float> rows);

  // Takes the Cholesky factor, after which nothing can be added. Each `run` of inputs will be rounded together.
  // `ridge` damps it further, by that share of the geometric mean of its eigenvalues.
  void factorise(size_t run = 1, float ridge = 0);

  struct Error {
    double mean;
    double variance;
  };

  // The quantisation levels: the whole numbers from `least` to `largest`. If there are scales, each `run` of weights in
  // a row has its own.
  struct Levels {
    float least;
    float largest;
    std::span<float> scales = {};
    size_t run = 1;
    bool fits_scales = false;  // GPTQ is to choose them, for the runs that it was factorised with
  };

  // Rounds weights [outputs, row] to the levels. Returns the error that is left in each output.
  //
  // The outputs may be off already, since the inputs are. `drift` [outputs, row] then has the sums of the products of
  // what each output lacks and each input, and the weights make up for that too (as in GPTAQ and Qronos).
  std::vector<Error> round(std::span<float> weights, const Levels& levels, std::span<const float> drift = {}) const;

 private:
  struct Block {
    size_t group;
    size_t start;  // among the inputs of all groups
    size_t size;
    std::vector<float> matrix;    // sums of products, and later the Cholesky factor; lower, by column
    std::vector<size_t> order{};  // the input behind each row of the factor
    float trust = 0;              // what its correlations were shrunk by
  };

  void add_squares(Factor observations);
  void factorise(Block& block, size_t run, float ridge);

  size_t groups_;
  size_t row_;
  std::vector<Block> blocks_;
  std::vector<float> origins_;  // near the means, so that float sums do not cancel
  std::vector<double> sums_;    // about the origins
  double count_ = 0;
};

}  // namespace hexane
