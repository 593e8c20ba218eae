// GPTQ. A layer's inputs are correlated, so the error that rounding one weight makes can largely be cancelled by
// rounding the others the right way.
#pragma once

#include <span>
#include <vector>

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

  // In place of `add`, where there is no bias to take up the mean error: the uncentred sums of products of every two
  // inputs.
  void add_products(std::span<const float> products, size_t count);

  // Takes the Cholesky factor, after which nothing can be added.
  void factorise();

  struct Error {
    double mean;
    double variance;
  };

  // The quantisation levels: the whole numbers from `least` to `largest`. If there are scales, each `run` of weights in
  // a row has its own.
  struct Levels {
    float least;
    float largest;
    std::span<const float> scales = {};
    size_t run = 1;
  };

  // Rounds weights [outputs, row] to the levels. Returns the error that is left in each output.
  std::vector<Error> round(std::span<float> weights, const Levels& levels) const;

  // Each input's mean square about its centre, with the damping.
  const std::vector<float>& powers() const { return powers_; }

 private:
  struct Block {
    size_t group;
    size_t start;  // among the inputs of all groups
    size_t size;
    std::vector<float> matrix;    // sums of products, and later the Cholesky factor; lower, by column
    std::vector<size_t> order{};  // the input behind each row of the factor
  };

  void factorise(Block& block);

  size_t groups_;
  size_t row_;
  std::vector<float> powers_;
  std::vector<Block> blocks_;
  std::vector<float> origins_;  // near the means, so that float sums do not cancel
  std::vector<double> sums_;    // about the origins
  double count_ = 0;
};

}  // namespace hexane
