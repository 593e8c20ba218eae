// One output of one node, as the function that lowers it sees it. Such a function refuses, saying why, if the engine
// cannot do the node; it then runs on the CPU.
#pragma once

#include "compiler/engines/hvx/builder.h"

namespace hexane::hvx {

// What the engine holds a value in: its encoding, or one that suits its type.
Grid grid_of(const Value& value);

struct Site {
  Builder& builder;
  const Graph& graph;
  const Node& node;
  size_t output_position = 0;  // as ONNX numbers them

  // Inputs are by ONNX's positions too.
  bool has(size_t position) const { return node.input(position).has_value(); }
  const Value& value(size_t position) const;
  // A constant gets 16 bits over its own range.
  View input(size_t position) const;
  // A constant gets the output's grid, where any that is too large saturates.
  View input_as_output(size_t position) const;

  // A parameter, which must be constant. Empty if it is left out.
  std::vector<int64_t> integers(size_t position) const;
  std::vector<float> reals(size_t position) const;

  // Counted from the front of the first input.
  size_t axis(int64_t given) const;

  const Value& output() const { return graph.values[*node.output(output_position)]; }
  Grid grid() const { return grid_of(output()); }
  // The least value that the node may store.
  int floor() const { return node.relu ? grid().zero_point : 0; }
  wire::Output range() const;
};

// In products.cc.
View lower_conv(const Site& site);
View lower_linear(const Site& site);
View lower_matmul(const Site& site);

// In pools.cc.
View lower_pool(const Site& site);
View lower_global_pool(const Site& site);

// In elementwise.cc.
View lower_arithmetic(const Site& site);
View lower_where(const Site& site);
View lower_cast(const Site& site);
View lower_quantise(const Site& site);
View lower_dequantise(const Site& site);
View multiply_add(Builder& builder, const View& a, const View& b, const std::optional<View>& c, Grid grid);
View regridded(Builder& builder, const View& view, Grid grid, bool relu = false);

// In groups.cc.
View lower_softmax(const Site& site);
View lower_norm(const Site& site);
View lower_reduction(const Site& site);
View lower_arg_extreme(const Site& site);
View reduce(const Site& site, const std::vector<size_t>& axes, Op op);

// In movement.cc.
View lower_transpose(const Site& site);
View lower_concat(const Site& site);
View lower_split(const Site& site);
View lower_slice(const Site& site);
View lower_pad(const Site& site);
View lower_gather(const Site& site);
View lower_expand(const Site& site);
View lower_tile(const Site& site);
View lower_depth_to_space(const Site& site);
View lower_space_to_depth(const Site& site);
// With an axis over the rows, and all the others over the columns.
Form rows_form(const Shape& shape, size_t axis);
View taken(Builder& builder, const View& view, size_t axis, const std::vector<int32_t>& indices);

// In resize.cc.
View lower_resize(const Site& site);

}  // namespace hexane::hvx
