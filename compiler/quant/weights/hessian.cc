#include "compiler/quant/weights/hessian.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <numeric>
#include <utility>

#include "compiler/interpreter/parallel.h"
#include "compiler/quant/weights/gemm.h"
#include "runtime/base/containers.h"

namespace hexane {
namespace {

using Eigen::Index;
using Matrix = Eigen::MatrixXf;
using Array = Eigen::ArrayXXf;

constexpr Index kPanelInputs = 32;

template <typename Dense>
auto view_of(Dense&& matrix) {
  return MatrixView<std::remove_pointer_t<decltype(matrix.data())>>{matrix.data(), matrix.rows(), matrix.cols(),
                                                                    matrix.rowStride(), matrix.colStride()};
}

float nonzero(float scale) { return scale != 0 ? scale : std::numeric_limits<float>::min(); }

// The factor by which to shrink a sample's correlations (Ledoit and Wolf). Those of independent inputs are all chance,
// and would make the rounding worse than nearest; and with few observations, errors would be moved to where the sample
// merely happens to be silent.
double shrinkage(const Matrix& covariance, double count) {
  const Index size = covariance.rows();
  double energy = 0;
  const Eigen::ArrayXd variances = covariance.diagonal().cast<double>();
  const Eigen::ArrayXd inverses = (variances > 0).select(variances.inverse(), 0);
  for (Index j = 0; j < size; ++j) {
    const Index below = size - j - 1;
    energy +=
        (covariance.col(j).tail(below).cast<double>().array().square() * inverses.tail(below)).sum() * inverses[j];
  }
  const auto varying = static_cast<double>((variances > 0).count());
  const double pairs = varying * (varying - 1) / 2;
  const double scarcity = static_cast<double>(size) / count;
  const double by_chance = pairs / std::max(count - 1, 1.0);
  return energy > by_chance ? std::min(1 - by_chance / energy, 1 / (1 + scarcity * scarcity / 2)) : 0;
}

// Replaces the lower triangle by its Cholesky factor. Returns false if there is none.
bool take_cholesky(Eigen::Ref<Matrix> matrix) {
  constexpr Index kWidth = 96;
  for (Index start = 0; start < matrix.rows(); start += kWidth) {
    const Index width = std::min(kWidth, matrix.rows() - start);
    const auto done = matrix.bottomLeftCorner(matrix.rows() - start, start);
    auto panel = matrix.block(start, start, done.rows(), width);
    add_product(view_of(panel), view_of(done), view_of(done.topRows(width)).transposed(), -1);
    const Eigen::LLT<Matrix> corner(panel.topRows(width));
    if (corner.info() != Eigen::Success) return false;
    panel.topRows(width) = corner.matrixL();
    corner.matrixU().solveInPlace<Eigen::OnTheRight>(panel.bottomRows(panel.rows() - width));
    if (!panel.allFinite()) return false;
  }
  return true;
}

// Replaces each row r by the x for which x L' = r.
void divide_by_transpose(const Eigen::Map<const Matrix>& factor, Matrix& rows) {
  constexpr Index kWidth = 96;
  for (Index start = 0; start < rows.cols(); start += kWidth) {
    const Index width = std::min(kWidth, rows.cols() - start);
    auto panel = rows.middleCols(start, width);
    add_product(view_of(panel), view_of(rows.leftCols(start)),
                view_of(factor.block(start, 0, width, start)).transposed(), -1);
    factor.block(start, start, width, width)
        .transpose()
        .triangularView<Eigen::Upper>()
        .solveInPlace<Eigen::OnTheRight>(panel);
  }
}

// With H = L L', an output's error is the length of e L, for the weights' errors e. Term j of that depends only on e[j]
// and those after it. So going from the last weight to the first, each is rounded to make its term least.
//
// This is a few adjacent weights of each output, which is a row here.
struct Panel {
  Matrix factor;
  Matrix weights;
  Matrix carried;  // into each term, by the weights after the panel

  struct Rounded {
    Matrix errors;
    Matrix terms;
  };

  // `scales` has a column for each weight, or one for all.
  Rounded round(const Eigen::Ref<const Matrix>& scales, const Hessian::Levels& levels) const {
    Rounded result{weights, carried};
    for (Index j = weights.cols() - 1; j >= 0; --j) {
      const Index after = weights.cols() - j - 1;
      const auto scale = scales.col(j % scales.cols()).array();
      auto term = result.terms.col(j);
      term.noalias() += result.errors.rightCols(after) * factor.col(j).tail(after);
      const auto target = weights.col(j).array() + term.array() * (1 / factor(j, j));
      result.errors.col(j).array() -= (target / scale).max(levels.least).min(levels.largest).rint() * scale;
      term += result.errors.col(j) * factor(j, j);
    }
    return result;
  }

  // Chooses one scale for each output. A scale that suited the weights before they took up earlier errors is no better
  // than any other, so several are tried now. Each is then fitted to its integers by least squares.
  Rounded round_and_fit(Eigen::Ref<Matrix> scales, const Hessian::Levels& levels) const {
    // Where the largest weight is put, as shares of the negative end, which has a step more than the positive one.
    constexpr float kReaches[] = {1.0F,  0.81F, 0.84F, 0.87F, 0.895F, 0.92F, 0.945F,
                                  0.97F, 1.03F, 1.06F, 1.09F, 1.125F, 1.16F, 1.2F};
    const Matrix wanted = weights * factor + carried;
    const Matrix ideal = factor.triangularView<Eigen::Lower>().solve<Eigen::OnTheRight>(wanted);
    const Eigen::ArrayXf lows = ideal.rowwise().minCoeff();
    const Eigen::ArrayXf highs = ideal.rowwise().maxCoeff();
    const Eigen::ArrayXf ends = (highs > -lows).select(highs, lows) / levels.least;

    Eigen::ArrayXf best = ends;
    Eigen::ArrayXf growths = Eigen::ArrayXf::Zero(ends.size());  // by which fitting changes the best scales
    Eigen::ArrayXf least = Eigen::ArrayXf::Constant(ends.size(), std::numeric_limits<float>::infinity());
    for (const float reach : kReaches) {
      const Eigen::ArrayXf tried = ends / reach;
      const Matrix terms = round(tried.unaryExpr(&nonzero).matrix(), levels).terms;
      const Array made = wanted - terms;
      const Eigen::ArrayXf overlaps = (made * terms.array()).rowwise().sum();
      const Eigen::ArrayXf fitted = overlaps / made.square().rowwise().sum();
      const Eigen::ArrayXf growth = (fitted.abs() < 0.5F).select(fitted, 0);
      const Eigen::ArrayXf losses = terms.array().square().rowwise().sum() - growth * overlaps;
      best = (losses < least).select(tried, best);
      growths = (losses < least).select(growth, growths);
      least = (losses < least).select(losses, least);
    }
    Rounded result = round(best.unaryExpr(&nonzero).matrix(), levels);
    result.errors -= growths.matrix().asDiagonal() * (weights - result.errors).eval();
    result.terms -= growths.matrix().asDiagonal() * (wanted - result.terms).eval();
    scales.colwise() = (best * (1 + growths)).matrix();
    return result;
  }
};

// Rounds the weights, which have a row for each output, and returns each output's squared error. `terms` is what the
// terms of that start from.
Eigen::VectorXf round_against(const Eigen::Map<const Matrix>& factor, const Hessian::Levels& levels, Matrix& scales,
                              Matrix& weights, Matrix terms) {
  Eigen::VectorXf variances = Eigen::VectorXf::Zero(weights.rows());
  for (Index end = weights.cols(); end > 0; end -= kPanelInputs) {
    const Index start = std::max<Index>(end - kPanelInputs, 0);
    const Index width = end - start;
    const Panel panel{factor.block(start, start, width, width).triangularView<Eigen::Lower>(),
                      weights.middleCols(start, width), terms.middleCols(start, width)};
    auto its_scales = scales.middleCols(start, width);
    const Panel::Rounded rounded =
        levels.fits_scales ? panel.round_and_fit(its_scales, levels) : panel.round(its_scales, levels);
    weights.middleCols(start, width) -= rounded.errors;
    variances += rounded.terms.rowwise().squaredNorm();
    add_product(view_of(terms.leftCols(start)), view_of(rounded.errors), view_of(factor.block(start, 0, width, start)));
  }
  return variances;
}

}  // namespace

Hessian::Hessian(size_t groups, size_t row, size_t block)
    : groups_(groups), row_(row), origins_(groups * row), sums_(groups * row) {
  for (size_t group = 0; group < groups; ++group) {
    for (size_t start = 0; start < row; start += block) {
      const size_t size = std::min(block, row - start);
      blocks_.push_back({group, group * row + start, size, std::vector<float>(size * size)});
    }
  }
}

void Hessian::add(std::span<float> inputs, size_t count) {
  Eigen::Map<Matrix> columns(inputs.data(), count, origins_.size());
  for (Index i = 0; i < columns.cols(); ++i) {
    if (count_ == 0) origins_[i] = columns.col(i).mean();
    columns.col(i).array() -= origins_[i];
    sums_[i] += columns.col(i).sum();
  }
  add_squares(view_of(columns));
}

void Hessian::add_uncentred(std::span<const float> rows) {
  add_squares({rows.data(), std::ssize(rows) / std::ssize(origins_), std::ssize(origins_)});
}

void Hessian::add_squares(Factor observations) {
  count_ += static_cast<double>(observations.rows);
  for (Block& block : blocks_) {
    const auto size = static_cast<Index>(block.size);
    add_lower_square({block.matrix.data(), size, size, 1, size},
                     observations.part(0, observations.rows, block.start, size));
  }
}

void Hessian::factorise(size_t run, float ridge) {
  count_ = std::max(count_, 1.0);
  parallel_for(blocks_.size(), [&](size_t number) { factorise(blocks_[number], run, ridge); });
}

void Hessian::factorise(Block& block, size_t run, float ridge) {
  constexpr float kDamping = 1e-3F;
  Eigen::Map<Matrix> stored(block.matrix.data(), block.size, block.size);
  const auto entry = [&](size_t a, size_t b) {
    const double centring = sums_[block.start + a] * sums_[block.start + b] / count_;
    return static_cast<float>((stored(std::max(a, b), std::min(a, b)) - centring) / count_);
  };

  // GPTQ's act-order: the run that varies most is rounded first, when all the others can still make up for it, and so
  // is the input within a run. A short run comes last, so that the others line up with the panels.
  std::vector<double> of_runs((block.size + run - 1) / run);
  for (size_t i = 0; i < block.size; ++i) of_runs[i / run] += entry(i, i);
  if (block.size % run != 0) of_runs.back() = -1;
  block.order.resize(block.size);
  std::iota(block.order.begin(), block.order.end(), 0);
  const bool is_finite = stored.diagonal().allFinite();
  if (is_finite)
    std::ranges::sort(block.order, {}, [&](size_t i) { return std::tuple(of_runs[i / run], i / run, entry(i, i), i); });
  Matrix covariance = Matrix::Zero(block.size, block.size);
  parallel_for(block.size, [&](size_t j) {
    for (size_t i = j; i < block.size; ++i) covariance(i, j) = entry(block.order[i], block.order[j]);
  });

  Eigen::ArrayXf diagonal = covariance.diagonal().cwiseMax(0);
  diagonal += kDamping * diagonal.mean() + std::numeric_limits<float>::min();
  block.trust = static_cast<float>(shrinkage(covariance, count_));
  const auto factorise_with = [&](float added) {
    stored = covariance * block.trust;
    stored.diagonal() = diagonal + added;
    return take_cholesky(stored);
  };
  if (is_finite && factorise_with(0) &&
      (ridge == 0 || factorise_with(ridge * std::exp(2 * stored.diagonal().array().log().mean()))))
    return;
  stored.setIdentity();  // which rounds to nearest
  block.trust = 0;
}

std::vector<Hessian::Error> Hessian::round(std::span<float> weights, const Levels& levels,
                                           std::span<const float> drift) const {
  std::vector<Error> errors(weights.size() / row_);
  const size_t outputs = errors.size() / groups_;
  const size_t runs = levels.scales.size() / std::max<size_t>(errors.size(), 1);  // in a row
  for (const Block& block : blocks_) {
    const Eigen::Map<const Matrix> factor(block.matrix.data(), block.size, block.size);
    const std::vector columns =
        map_to_vector(block.order, [&](size_t i) { return block.start - block.group * row_ + i; });
    const std::vector run_of = map_to_vector(columns, [&](size_t column) { return column / levels.run; });
    const std::vector means = map_to_vector(
        block.order, [&](size_t i) { return origins_[block.start + i] + sums_[block.start + i] / count_; });

    parallel_for((outputs + kPanelOutputs - 1) / kPanelOutputs, [&](size_t number) {
      const size_t first = block.group * outputs + number * kPanelOutputs;
      const size_t count = std::min(kPanelOutputs, outputs - number * kPanelOutputs);
      // A row for each of these outputs, and a column for each of the places in a row of `values`.
      const auto gathered = [&](std::span<const float> values, size_t row, const std::vector<size_t>& places) {
        Matrix result(count, block.size);
        for (size_t i = 0; i < count; ++i) {
          for (size_t j = 0; j < block.size; ++j) result(i, j) = values[(first + i) * row + places[j]];
        }
        return result;
      };
      Matrix part = gathered(weights, row_, columns);
      Matrix scales = Matrix::Ones(count, block.size);
      if (runs > 0 && !levels.fits_scales) scales = gathered(levels.scales, runs, run_of).unaryExpr(&nonzero);
      Matrix terms;
      if (!drift.empty()) {
        terms = gathered(drift, row_, columns) * static_cast<float>(block.trust / count_);
        divide_by_transpose(factor, terms);
      }
      if (drift.empty() || !terms.allFinite()) terms.setZero(count, block.size);

      const Eigen::VectorXf variances = round_against(factor, levels, scales, part, std::move(terms));
      for (size_t i = 0; i < count; ++i) {
        Error& error = errors[first + i];
        error.variance += variances[i];
        for (size_t j = 0; j < block.size; ++j) {
          error.mean += (std::exchange(weights[(first + i) * row_ + columns[j]], part(i, j)) - part(i, j)) * means[j];
          if (levels.fits_scales) levels.scales[(first + i) * runs + run_of[j]] = scales(i, j);
        }
      }
    });
  }
  return errors;
}

}  // namespace hexane
