#include "compiler/ir/builder.h"

#include <cfloat>
#include <numeric>
#include <set>

#include "compiler/ir/qdq.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {

const Tensor* floats_of(const Graph& graph, ValueId id) {
  return graph.values[id].type == DataType::kFloat32 ? graph.values[id].constant.get() : nullptr;
}

std::optional<float> scalar_of(const Graph& graph, ValueId id) {
  const Tensor* tensor = floats_of(graph, id);
  return tensor != nullptr && tensor->values<float>().size() == 1 ? std::optional(tensor->values<float>()[0])
                                                                  : std::nullopt;
}

bool is_all(const Graph& graph, ValueId id, float wanted) {
  const Tensor* tensor = floats_of(graph, id);
  return tensor != nullptr &&
         std::ranges::all_of(tensor->values<float>(), [&](float value) { return value == wanted; });
}

std::optional<Shape> integers_of(const Graph& graph, ValueId id) {
  const Value& value = graph.values[id];
  if (!value.constant || info(value.type).kind == 'f') return std::nullopt;
  return vector_of<int64_t>(converted(*value.constant, DataType::kInt64));
}

std::optional<Shape> integers_at(const Graph& graph, const Node& node, size_t position, const Shape& fallback) {
  return node.input(position) ? integers_of(graph, *node.input(position)) : fallback;
}

std::optional<size_t> index_within(int64_t index, size_t count) {
  const size_t position = index < 0 ? index + count : index;
  return position < count ? std::optional(position) : std::nullopt;
}

Shape axes_between(size_t begin, size_t end) {
  Shape axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Shape broadcast_together(const Shape& first, const Shape& second) {
  const bool first_is_longer = first.size() >= second.size();
  Shape output = first_is_longer ? first : second;
  const Shape& shorter = first_is_longer ? second : first;
  auto size = output.rbegin();
  for (auto other = shorter.rbegin(); other != shorter.rend(); ++other, ++size) {
    if (*size == 1) *size = *other;
    if (*other != 1 && *other != *size) fail("{} and {} do not broadcast", to_string(first), to_string(second));
  }
  return output;
}

std::optional<Shape> reduced_axes(const Graph& graph, const Node& node) {
  const size_t rank = graph.values[node.inputs[0]].shape.size();
  const std::optional<Shape> given = integers_at(graph, node, 1);
  if (!given) return std::nullopt;
  if (given->empty()) return axes_between(0, node.attributes.integer("noop_with_empty_axes", 0) != 0 ? 0 : rank);
  std::set<size_t> axes;
  for (const int64_t axis : *given) {
    if (!index_within(axis, rank)) return std::nullopt;
    axes.insert(*index_within(axis, rank));
  }
  return Shape(axes.begin(), axes.end());
}

std::optional<std::pair<float, float>> clip_bounds(const Graph& graph, const Node& node) {
  if (node.op != Op::kClip || graph.values[node.inputs[0]].type != DataType::kFloat32 || !node.input(0))
    return std::nullopt;
  const auto bound = [&](size_t position, float fallback) {
    return node.input(position) ? scalar_of(graph, *node.input(position)) : fallback;
  };
  const std::optional<float> low = bound(1, -FLT_MAX);
  const std::optional<float> high = bound(2, FLT_MAX);
  return low && high ? std::optional(std::pair(*low, *high)) : std::nullopt;
}

size_t softmax_axis(const Graph& graph, const Node& node) {
  return index_within(node.attributes.integer("axis", -1), graph.values[node.inputs[0]].shape.size()).value();
}

ValueId Builder::constant(Tensor tensor, std::optional<Encoding> qdq) {
  const ValueId id = graph_.add_constant(name_ + "/constant", std::move(tensor));
  graph_.values[id].qdq = std::move(qdq);
  return id;
}

ValueId Builder::scalar(float value) { return constant(make_tensor(DataType::kFloat32, {}, std::vector{value})); }

ValueId Builder::integers(const Shape& values, const std::optional<Shape>& shape) {
  return constant(make_tensor(DataType::kInt64, shape.value_or(Shape{std::ssize(values)}), values));
}

ValueId Builder::append(Node node, std::optional<Shape> shape) {
  node.name = node_names_.unique(name_ + "/" + node.type());
  std::string output = graph_.names.unique(node.name);
  return graph_.add_node(std::move(node), std::move(output), std::move(shape));
}

ValueId Builder::add(Op op, std::vector<ValueId> inputs, Attributes attributes, Window window) {
  return append({"", op, std::move(inputs), {}, std::move(attributes), std::move(window)});
}

ValueId Builder::add_reshape(ValueId input, Shape to) { return append({"", Op::kReshape, {input}}, std::move(to)); }

ValueId Builder::scale(ValueId input, float factor) {
  return factor == 1 ? input : add(Op::kMul, {input, scalar(factor)});
}

ValueId Builder::matmul(ValueId first, ValueId second) {
  const Shape right = shape(second);
  const Tensor* matrix = floats_of(graph_, second);
  if (matrix == nullptr || right.size() != 2) return add(Op::kMatMul, {first, second});
  const std::optional<Encoding> qdq = graph_.values[second].qdq;
  const ValueId weights = constant(transposed(*matrix));
  if (qdq) graph_.values[weights].qdq = qdq_for_weights(*graph_.values[weights].constant, qdq->scales);
  return add(Op::kLinear, {first, weights, constant(Tensor(DataType::kFloat32, {right[1]}))});
}

ValueId Builder::reduce(Op op, ValueId input, const Shape& axes) {
  if (std::ranges::all_of(axes, [&](int64_t axis) { return shape(input)[axis] == 1; })) return input;
  return add(op, {input, integers(axes)});
}

ValueId Builder::reshape(ValueId input, const Shape& to) {
  if (to == shape(input)) return input;
  const Value value = graph_.values[input];
  return value.constant ? constant(value.constant->reshaped(to), value.qdq) : add_reshape(input, to);
}

ValueId Builder::transpose(ValueId input, const Shape& order) {
  const Value value = graph_.values[input];
  Shape result;
  Shape moved;
  for (const int64_t axis : order) {
    if (result.emplace_back(value.shape[axis]) != 1) moved.push_back(axis);
  }
  if (std::ranges::is_sorted(moved)) return reshape(input, result);
  if (!value.constant) return add(Op::kTranspose, {input}, {{"perm", order}});
  return constant(permuted(*value.constant, order), value.qdq);
}

ValueId Builder::swap_last_axes(ValueId input) {
  Shape order = axes_between(0, shape(input).size());
  std::swap(order[order.size() - 2], order.back());
  return transpose(input, order);
}

ValueId Builder::slice(ValueId input, size_t axis, int64_t start, int64_t length) {
  if (shape(input)[axis] == length) return input;
  return add(Op::kSlice,
             {input, integers({start}), integers({start + length}), integers({static_cast<int64_t>(axis)})});
}

ValueId Builder::pad(ValueId input, size_t axis, int64_t before, int64_t after) {
  if (before == 0 && after == 0) return input;
  const size_t rank = shape(input).size();
  Shape pads(2 * rank);
  pads[axis] = before;
  pads[rank + axis] = after;
  return add(Op::kPad, {input, integers(pads)});
}

ValueId Builder::gather(ValueId input, size_t axis, const Shape& indices) {
  if (indices == axes_between(0, shape(input)[axis])) return input;
  return add(Op::kGather, {input, integers(indices)}, {{"axis", static_cast<int64_t>(axis)}});
}

ValueId Builder::take(ValueId matrix, ValueId indices) {
  const Shape from = shape(matrix);
  Shape result = shape(indices);
  result.push_back(from[1]);
  const Tensor* table = floats_of(graph_, matrix);
  const std::optional<Shape> rows = integers_of(graph_, indices);
  if (table == nullptr || !rows) return add(Op::kGather, {matrix, indices});
  std::vector<float> values;
  for (const int64_t index : *rows) {
    const std::optional<size_t> row = index_within(index, from[0]);
    if (!row) fail("its index {} is outside an axis of {}", index, from[0]);
    std::ranges::copy(table->values<float>().subspan(*row * from[1], from[1]), std::back_inserter(values));
  }
  return constant(make_tensor(DataType::kFloat32, result, values));
}

ValueId Builder::concat(const std::vector<ValueId>& inputs, size_t axis) {
  return inputs.size() == 1 ? inputs[0] : add(Op::kConcat, inputs, {{"axis", static_cast<int64_t>(axis)}});
}

void Builder::name_main_node() {
  Node* main = nullptr;
  for (Node& node : std::span(graph_.nodes).subspan(first_node_)) {
    if (main == nullptr || graph_.macs(node) >= graph_.macs(*main)) main = &node;
  }
  if (main != nullptr) main->name = name_;
}

}  // namespace hexane
