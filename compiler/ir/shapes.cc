// The op table's shape inference.
#include "compiler/ir/rules.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

const Shape& input_shape(const Graph& graph, const Node& node, size_t input = 0) {
  return graph.values[node.inputs.at(input)].shape;
}

size_t axis_within(int64_t axis, const Shape& shape) {
  const std::optional<size_t> index = index_within(axis, shape.size());
  if (!index) fail("its axis is {}, but its input has {} dimensions", axis, shape.size());
  return *index;
}

void check_bias(const Graph& graph, const Node& node) {
  const int64_t outputs = input_shape(graph, node, 1)[0];
  const Shape& bias = input_shape(graph, node, 2);
  if (bias != Shape{outputs}) fail("the bias is {}, but there are {} output channels", to_string(bias), outputs);
}

}  // namespace

std::optional<Shape> same_shape(const Graph& graph, const Node& node) { return input_shape(graph, node); }

std::optional<Shape> broadcast_shape(const Graph& graph, const Node& node) {
  Shape output;
  for (const ValueId id : node.inputs) output = broadcast_together(output, graph.values[id].shape);
  return output;
}

std::optional<Shape> conv_shape(const Graph& graph, const Node& node) {
  const Shape& input = input_shape(graph, node);
  const Shape& weights = input_shape(graph, node, 1);
  const int64_t groups = node.attributes.integer("group", 1);
  Shape output = node.window.slide(input);
  if (weights.size() != output.size() || Shape(weights.begin() + 2, weights.end()) != node.window.kernel() ||
      groups < 1 || weights[0] % groups != 0 || weights[1] * groups != input[1]) {
    fail("weights of {} in {} groups do not suit an input of {}", to_string(weights), groups, to_string(input));
  }
  check_bias(graph, node);
  output[1] = weights[0];
  return output;
}

std::optional<Shape> linear_shape(const Graph& graph, const Node& node) {
  const Shape& input = input_shape(graph, node);
  const Shape& weights = input_shape(graph, node, 1);
  Shape output = input;
  if (node.attributes.integer("transA", 0) != 0) std::ranges::reverse(output);
  if (output.empty() || weights.size() != 2 || output.back() != weights[1])
    fail("an input of {} does not suit weights of {} (outputs by inputs)", to_string(input), to_string(weights));
  check_bias(graph, node);
  output.back() = weights[0];
  return output;
}

// A vector is a matrix whose other axis the output lacks.
std::optional<Shape> matmul_shape(const Graph& graph, const Node& node) {
  const Shape& left = input_shape(graph, node);
  const Shape& right = input_shape(graph, node, 1);
  if (left.empty() || right.empty() || left.back() != right.end()[right.size() > 1 ? -2 : -1])
    fail("it cannot multiply {} by {}", to_string(left), to_string(right));
  const auto batches = [](const Shape& shape) {
    return Shape(shape.begin(), shape.end() - (shape.size() > 1 ? 2 : 1));
  };
  Shape output = broadcast_together(batches(left), batches(right));
  if (left.size() > 1) output.push_back(left.end()[-2]);
  if (right.size() > 1) output.push_back(right.back());
  return output;
}

std::optional<Shape> pool_shape(const Graph& graph, const Node& node) {
  return node.window.slide(input_shape(graph, node));
}

std::optional<Shape> global_pool_shape(const Graph& graph, const Node& node) {
  Shape output = input_shape(graph, node);
  if (output.size() < 3) fail("a pool needs at least 3 dimensions, not {}", to_string(output));
  std::fill(output.begin() + 2, output.end(), 1);
  return output;
}

std::optional<Shape> reduced_shape(const Graph& graph, const Node& node) {
  const std::optional<Shape> axes = reduced_axes(graph, node);
  if (!axes) return std::nullopt;
  constexpr int64_t kDropped = -1;
  Shape output = input_shape(graph, node);
  for (const int64_t axis : *axes) output[axis] = node.attributes.integer("keepdims", 1) != 0 ? 1 : kDropped;
  std::erase(output, kDropped);
  return output;
}

std::optional<Shape> reshaped_shape(const Graph& graph, const Node& node) {
  const Shape& output = graph.values[node.outputs.at(0)].shape;
  if (element_count(output) != element_count(input_shape(graph, node)))
    fail("cannot reshape {} to {}", to_string(input_shape(graph, node)), to_string(output));
  return output;
}

std::optional<Shape> transposed_shape(const Graph& graph, const Node& node) {
  const Shape& input = input_shape(graph, node);
  Shape output;
  for (const int64_t axis : node.attributes.integers("perm")) output.push_back(input[axis_within(axis, input)]);
  return output.empty() ? Shape(input.rbegin(), input.rend()) : output;
}

std::optional<Shape> concat_shape(const Graph& graph, const Node& node) {
  Shape output = input_shape(graph, node);
  const size_t axis = axis_within(node.attributes.integer("axis", 0), output);
  for (const ValueId id : std::span(node.inputs).subspan(1)) output[axis] += graph.values[id].shape.at(axis);
  return output;
}

// Only for steps of one; import asks ONNX Runtime for any other.
std::optional<Shape> sliced_shape(const Graph& graph, const Node& node) {
  const std::optional<Shape> starts = integers_at(graph, node, 1);
  const std::optional<Shape> ends = integers_at(graph, node, 2);
  if (!starts || !ends) return std::nullopt;
  const std::optional<Shape> axes = integers_at(graph, node, 3, axes_between(0, starts->size()));
  const Shape ones(starts->size(), 1);
  if (!axes || integers_at(graph, node, 4, ones) != ones) return std::nullopt;
  Shape output = input_shape(graph, node);
  for (size_t i = 0; i < axes->size(); ++i) {
    int64_t& size = output[axis_within((*axes)[i], output)];
    const auto place = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
    size = std::max<int64_t>(place(ends->at(i)) - place(starts->at(i)), 0);
  }
  return output;
}

std::optional<Shape> padded_shape(const Graph& graph, const Node& node) {
  Shape output = input_shape(graph, node);
  const std::optional<Shape> pads = integers_at(graph, node, 1);
  const std::optional<Shape> axes = integers_at(graph, node, 3, axes_between(0, output.size()));
  if (!pads || !axes) return std::nullopt;
  for (size_t i = 0; i < axes->size(); ++i)
    output[axis_within((*axes)[i], output)] += pads->at(i) + pads->at(axes->size() + i);
  return output;
}

std::optional<Shape> gathered_shape(const Graph& graph, const Node& node) {
  Shape output = input_shape(graph, node);
  const Shape& indices = input_shape(graph, node, 1);
  const auto axis = static_cast<ptrdiff_t>(axis_within(node.attributes.integer("axis", 0), output));
  output.insert(output.erase(output.begin() + axis), indices.begin(), indices.end());
  return output;
}

// The queries' shape, with heads as long as the values'. With three dimensions, the heads are side by side.
std::optional<Shape> attention_shape(const Graph& graph, const Node& node) {
  Shape output = input_shape(graph, node);
  const auto heads = [&](const char* name) { return std::max<int64_t>(node.attributes.integer(name, 1), 1); };
  const int64_t size = input_shape(graph, node, 2).back();
  output.back() = output.size() == 3 ? size / heads("kv_num_heads") * heads("q_num_heads") : size;
  return output;
}

std::optional<Shape> delta_rule_shape(const Graph& graph, const Node& node) {
  Shape output = input_shape(graph, node);
  const Shape& state = input_shape(graph, node, 5);
  output.back() = state.front() * state.back();
  return output;
}

}  // namespace hexane
