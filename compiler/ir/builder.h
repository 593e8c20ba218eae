// Reading a node's constant inputs, and building the nodes that replace it.
#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// Null unless the value is a float32 constant.
const Tensor* floats_of(const Graph& graph, ValueId id);
// None unless the value is a float32 constant of one element.
std::optional<float> scalar_of(const Graph& graph, ValueId id);
// Whether the value is a float32 constant whose every element is `wanted`.
bool is_all(const Graph& graph, ValueId id, float wanted);
// None unless the value is a constant of integers or bools.
std::optional<Shape> integers_of(const Graph& graph, ValueId id);
// The integers at one of a node's positions: the fallback if they are left out, and none if they come at run time.
std::optional<Shape> integers_at(const Graph& graph, const Node& node, size_t position, const Shape& fallback = {});

// A negative index counts from the end. None if the index is out of range.
std::optional<size_t> index_within(int64_t index, size_t count);

// The numbers from `begin` up to `end`.
Shape axes_between(size_t begin, size_t end);

// The shape that both broadcast to. Fails if there is none.
Shape broadcast_together(const Shape& first, const Shape& second);

// The axes that a reduction reduces, in order; none if they come at run time.
std::optional<Shape> reduced_axes(const Graph& graph, const Node& node);

// None unless the node is a Clip with constant float bounds.
std::optional<std::pair<float, float>> clip_bounds(const Graph& graph, const Node& node);
// The axis of a Softmax or LogSoftmax, counted from the front.
size_t softmax_axis(const Graph& graph, const Node& node);

// Appends nodes, named after the one that they replace. A step that would change nothing returns its input, and a
// constant is reshaped or transposed on the spot.
class Builder {
 public:
  Builder(Graph& graph, std::string name, Names& node_names)
      : graph_(graph), name_(std::move(name)), node_names_(node_names), first_node_(graph.nodes.size()) {}

  Graph& graph() const { return graph_; }
  Shape shape(ValueId id) const { return graph_.values[id].shape; }

  ValueId constant(Tensor tensor, std::optional<Encoding> qdq = {});
  ValueId scalar(float value);
  ValueId integers(const Shape& values, const std::optional<Shape>& shape = {});

  // These two always add a node. `add` takes any op that has a shape rule, but for Reshape.
  ValueId add(Op op, std::vector<ValueId> inputs, Attributes attributes = {}, Window window = {});
  ValueId add_reshape(ValueId input, Shape to);

  ValueId scale(ValueId input, float factor);
  // The second operand has two dimensions or more.
  ValueId matmul(ValueId first, ValueId second);
  // The axes stay, with a size of 1.
  ValueId reduce(Op op, ValueId input, const Shape& axes);

  ValueId reshape(ValueId input, const Shape& to);
  ValueId transpose(ValueId input, const Shape& order);
  ValueId swap_last_axes(ValueId input);
  ValueId slice(ValueId input, size_t axis, int64_t start, int64_t length);
  ValueId pad(ValueId input, size_t axis, int64_t before, int64_t after);
  ValueId gather(ValueId input, size_t axis, const Shape& indices);
  // Gathers rows of a matrix, in the shape of the indices. If both are constants, so is the result.
  ValueId take(ValueId matrix, ValueId indices);
  ValueId concat(const std::vector<ValueId>& inputs, size_t axis);

  // For some of the values built: what their encodings must span, even if the samples do not.
  std::map<ValueId, Interval> minimum_ranges;

  // Gives the replaced node's own name to the built node that has the most MACs, or else to the last.
  void name_main_node();

 private:
  ValueId append(Node node, std::optional<Shape> shape = {});

  Graph& graph_;
  std::string name_;
  Names& node_names_;
  size_t first_node_;
};

}  // namespace hexane
