#include "compiler/quant/weights/hessian.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <numeric>
#include <utility>

#include "runtime/base/containers.h"

namespace hexane {
namespace {

using Eigen::Index;
using Matrix = Eigen::MatrixXf;

// The factor by which to shrink a sample's correlations (Ledoit and Wolf). Those of independent inputs are all chance,
// and would make the rounding worse than nearest; and with few observations, errors would be moved to where the sample
// merely happens to be silent.
double shrinkage(const Matrix& covariance, double count) {
  const Index size = covariance.rows();
  double energy = 0;
  double pairs = 0;
  for (Index j = 0; j < size; ++j) {
    for (Index i = j + 1; i < size; ++i) {
      const double variances = double{covariance(i, i)} * covariance(j, j);
      if (variances <= 0) continue;
      energy += double{covariance(i, j)} * covariance(i, j) / variances;
      ++pairs;
    }
  }
  const double scarcity = static_cast<double>(size) / count;
  const double by_chance = pairs / std::max(count - 1, 1.0);
  return energy > by_chance ? std::min(1 - by_chance / energy, 1 / (1 + scarcity * scarcity / 2)) : 0;
}

// With H = L L', an output's error is the length of L' e, for the weights' errors e. Term j of that depends only on
// e[j] and those after it. So going from the last weight to the first, each is rounded to make its term least.
// `weights` has a row for each output; their squared errors are added to `variances`.
void round_against(const Eigen::Map<const Matrix>& factor, const Hessian::Levels& levels, const Matrix& scales,
                   Matrix& weights, Eigen::VectorXf& variances) {
  constexpr Index kPanel = 48;
  const Index size = factor.rows();
  Matrix errors(weights.rows(), size);
  Matrix carried;
  Eigen::VectorXf target;
  for (Index end = size; end > 0; end -= kPanel) {
    const Index start = std::max<Index>(end - kPanel, 0);
    carried.noalias() = errors.rightCols(size - end) * factor.block(end, start, size - end, end - start);
    for (Index j = end - 1; j >= start; --j) {
      target = carried.col(j - start);
      target.noalias() += errors.middleCols(j + 1, end - j - 1) * factor.col(j).segment(j + 1, end - j - 1);
      target = weights.col(j) + target / factor(j, j);
      errors.col(j) = weights.col(j);
      weights.col(j) =
          (target.array() / scales.col(j).array()).max(levels.least).min(levels.largest).rint() * scales.col(j).array();
      errors.col(j) -= weights.col(j);
      variances += ((target - weights.col(j)) * factor(j, j)).cwiseAbs2();
    }
  }
}

}  // namespace

Hessian::Hessian(size_t groups, size_t row, size_t block)
    : groups_(groups), row_(row), powers_(groups * row), origins_(groups * row), sums_(groups * row) {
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
  count_ += static_cast<double>(count);
  for (Block& block : blocks_) {
    Eigen::Map<Matrix>(block.matrix.data(), block.size, block.size)
        .selfadjointView<Eigen::Lower>()
        .rankUpdate(columns.middleCols(block.start, block.size).transpose());
  }
}

void Hessian::add_products(std::span<const float> products, size_t count) {
  const Eigen::Map<const Matrix> all(products.data(), origins_.size(), origins_.size());
  count_ += static_cast<double>(count);
  for (Block& block : blocks_) {
    Eigen::Map<Matrix>(block.matrix.data(), block.size, block.size).triangularView<Eigen::Lower>() +=
        all.block(block.start, block.start, block.size, block.size);
  }
}

void Hessian::factorise() {
  count_ = std::max(count_, 1.0);
  for (Block& block : blocks_) factorise(block);
}

void Hessian::factorise(Block& block) {
  constexpr float kDamping = 1e-3F;
  Eigen::Map<Matrix> stored(block.matrix.data(), block.size, block.size);
  const auto entry = [&](size_t a, size_t b) {
    const double centring = sums_[block.start + a] * sums_[block.start + b] / count_;
    return static_cast<float>((stored(std::max(a, b), std::min(a, b)) - centring) / count_);
  };

  // GPTQ's act-order: the input that varies most is rounded first, when all the others can still make up for it.
  block.order.resize(block.size);
  std::iota(block.order.begin(), block.order.end(), 0);
  if (stored.allFinite()) std::ranges::stable_sort(block.order, {}, [&](size_t i) { return entry(i, i); });
  Matrix covariance = Matrix::Zero(block.size, block.size);
  for (size_t j = 0; j < block.size; ++j) {
    for (size_t i = j; i < block.size; ++i) covariance(i, j) = entry(block.order[i], block.order[j]);
  }

  Eigen::VectorXf diagonal = covariance.diagonal().cwiseMax(0);
  diagonal.array() += kDamping * diagonal.mean() + std::numeric_limits<float>::min();
  for (size_t i = 0; i < block.size; ++i) powers_[block.start + block.order[i]] = diagonal[i];
  covariance *= static_cast<float>(shrinkage(covariance, count_));
  covariance.diagonal() = diagonal;
  const Eigen::LLT<Eigen::Ref<Matrix>> cholesky(covariance);
  if (cholesky.info() == Eigen::Success && covariance.allFinite()) {
    stored = covariance;
  } else {
    stored.setIdentity();  // which rounds to nearest
  }
}

std::vector<Hessian::Error> Hessian::round(std::span<float> weights, const Levels& levels) const {
  std::vector<Error> errors(weights.size() / row_);
  const size_t outputs = errors.size() / groups_;
  for (const Block& block : blocks_) {
    const size_t first = block.group * outputs;
    const auto column = [&](size_t j) { return block.start - block.group * row_ + block.order[j]; };
    const auto weight = [&](size_t output, size_t j) -> float& { return weights[(first + output) * row_ + column(j)]; };
    const auto scale = [&](size_t output, size_t j) {
      if (levels.scales.empty()) return 1.0F;
      const float value =
          levels.scales[(first + output) * (levels.scales.size() / errors.size()) + column(j) / levels.run];
      return value != 0 ? value : std::numeric_limits<float>::min();
    };
    const std::vector means = map_to_vector(
        block.order, [&](size_t i) { return origins_[block.start + i] + sums_[block.start + i] / count_; });

    for (size_t base = 0; base < outputs; base += kPanelOutputs) {
      Matrix part(std::min(kPanelOutputs, outputs - base), block.size);
      Matrix scales(part.rows(), part.cols());
      for (Index i = 0; i < part.rows(); ++i) {
        for (size_t j = 0; j < block.size; ++j) {
          part(i, j) = weight(base + i, j);
          scales(i, j) = scale(base + i, j);
        }
      }
      Eigen::VectorXf variances = Eigen::VectorXf::Zero(part.rows());
      round_against({block.matrix.data(), part.cols(), part.cols()}, levels, scales, part, variances);
      for (Index i = 0; i < part.rows(); ++i) {
        Error& error = errors[first + base + i];
        error.variance += variances[i];
        for (size_t j = 0; j < block.size; ++j)
          error.mean += (std::exchange(weight(base + i, j), part(i, j)) - part(i, j)) * means[j];
      }
    }
  }
  return errors;
}

}  // namespace hexane
