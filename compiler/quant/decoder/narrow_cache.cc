#include "compiler/quant/decoder/narrow_cache.h"

#include <Eigen/Core>

#include "compiler/transforms/rotate.h"

namespace hexane {
namespace {

using TokenRows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

TokenRows rows_of_head(const Tensor& heads, int64_t index, int64_t size) {
  return Eigen::Map<const TokenRows>(heads.values<float>().data(), heads.shape()[1], heads.shape()[2])
      .middleCols(index * size, size);
}

// As an 8-bit cache keeps queries and keys: each 32 channels of a head's first half, and the same 32 of its second,
// are multiplied by a Hadamard matrix.
TokenRows rotated(const TokenRows& head) {
  constexpr int64_t kHalf = 32;
  const int64_t half = head.cols() / 2;
  TokenRows result = TokenRows::Zero(head.rows(), (half + kHalf - 1) / kHalf * 2 * kHalf);
  for (int64_t first = 0; first < half; first += kHalf) {
    const int64_t count = std::min(kHalf, half - first);
    result.middleCols(2 * first, count) = head.middleCols(first, count);
    result.middleCols(2 * first + kHalf, count) = head.middleCols(half + first, count);
  }
  walsh_hadamard({result.data(), static_cast<size_t>(result.size())}, 2 * kHalf);
  return result / std::sqrt(2 * kHalf);
}

TokenRows rounded_to_bytes(TokenRows rows) {
  for (auto row : rows.rowwise()) {
    const float step = row.cwiseAbs().maxCoeff() / INT8_MAX + std::numeric_limits<float>::min();
    row = (row / step).array().round() * step;
  }
  return rows;
}

TokenRows attended(const TokenRows& queries, const TokenRows& keys, const TokenRows& values, int64_t window) {
  TokenRows weights = queries * keys.transpose();
  for (int64_t end = 1; auto row : weights.rowwise()) {
    const int64_t first = std::max<int64_t>(end - window, 0);
    auto seen = row.segment(first, end - first);
    seen = (seen.array() - seen.maxCoeff()).exp();
    row.head(first).setZero();
    row.tail(row.size() - end++).setZero();
    row /= row.sum();
  }
  return weights * values;
}

}  // namespace

Tensor simulate_attention(const AttentionLayer& layer, const Values& inputs, bool is_narrow) {
  const float given = layer.node->attributes.real("scale", 0);
  const float scale = given != 0 ? given : 1 / std::sqrt(static_cast<float>(layer.head_dim));
  const auto head = [&](size_t input, int64_t index) {
    return rows_of_head(inputs.at(layer.node->inputs[input]), index, layer.head_dim);
  };
  const auto stored = [&](const TokenRows& rows) { return is_narrow ? rounded_to_bytes(rows) : rows; };
  Tensor output(DataType::kFloat32, inputs.at(layer.node->inputs[0]).shape());
  Eigen::Map<TokenRows> heads(output.values<float>().data(), output.shape()[1], output.shape()[2]);
  for (int64_t index = 0; index < layer.heads; ++index) {
    const int64_t shared = index * layer.kv_heads / layer.heads;
    heads.middleCols(index * layer.head_dim, layer.head_dim) =
        attended(rotated(head(0, index)) * scale, stored(rotated(head(1, shared))), stored(head(2, shared)),
                 layer.node->attributes.integer("window", heads.rows()));
  }
  return output;
}

}  // namespace hexane
