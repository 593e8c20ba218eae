// The functions that the op table names: shape rules, MAC counts and decompositions.
#pragma once

#include "compiler/ir/builder.h"

namespace hexane {

// In shapes.cc.
ShapeRule same_shape, broadcast_shape, conv_shape, linear_shape, matmul_shape, pool_shape, global_pool_shape,
    reduced_shape, reshaped_shape, transposed_shape, concat_shape, sliced_shape, padded_shape, gathered_shape,
    attention_shape, delta_rule_shape;

// In macs.cc.
MacCount imported_macs, weighted_macs, matmul_macs, einsum_macs, conv_transpose_macs, attention_macs, recurrent_macs,
    grid_sample_macs, delta_rule_macs;

// In decompositions/. All but those of fused ops are given only nodes whose data is float32 and not empty.
Decomposition decompose_attention, decompose_rope, decompose_skip_norm, decompose_bias_gelu, decompose_conv_3d,
    decompose_conv_transpose, decompose_einsum, decompose_variadic, decompose_reduction, decompose_log_softmax,
    decompose_lp_normalisation, decompose_norm_statistics;

// The sizes of a node's inputs, by position, for counting MACs. An input that is left out has no elements.
struct Sizes {
  const Graph& graph;
  const Node& node;

  Shape shape(size_t input) const { return node.input(input) ? graph.values[*node.input(input)].shape : Shape{}; }
  double count(size_t input) const { return node.input(input) ? static_cast<double>(element_count(shape(input))) : 0; }
  // 1 along an axis that the input lacks.
  double size(size_t input, int64_t axis) const { return size_along(shape(input), axis); }
  // How many vectors an input has along an axis.
  double rows(size_t input, int64_t axis = -1) const { return count(input) / size(input, axis); }
  const Shape& output() const { return graph.values[node.outputs[0]].shape; }
  double outputs() const { return static_cast<double>(element_count(output())); }

  static double size_along(const Shape& shape, int64_t axis);
};

// The MACs of the scores and of the weighted values, where any cached keys are at input `past`.
double cached_attention_macs(const Sizes& sizes, size_t past);

}  // namespace hexane
