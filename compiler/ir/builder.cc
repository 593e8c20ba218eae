#include "compiler/ir/builder.h"

#include <numeric>
#include <set>

#include "compiler/ir/qdq.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

Shape broadcast_shape(const Shape& first, const Shape& second) { return ops::Add{}.infer(std::vector{first, second}); }

}  // namespace

const Tensor* floats_of(const Graph& graph, ValueId id) {
  return graph.values[id].type == DataType::kFloat32 ? graph.values[id].constant.get() : nullptr;
}

std::optional<float> scalar_of(const Graph& graph, ValueId id) {
  const Tensor* tensor = floats_of(graph, id);
  return tensor != nullptr && tensor->values<float>().size() == 1 ? std::optional(tensor->values<float>()[0])
                                                                  : std::nullopt;
}

std::optional<Shape> integers_of(const Graph& graph, ValueId id) {
  const Value& value = graph.values[id];
  if (!value.constant || info(value.type).kind == 'f') return std::nullopt;
  const Tensor wide = converted(*value.constant, DataType::kInt64);
  return Shape(wide.values<int64_t>().begin(), wide.values<int64_t>().end());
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

std::optional<Shape> reduced_axes(const Graph& graph, const Node& node) {
  const auto& op = std::get<ops::Onnx>(node.op);
  const size_t rank = graph.values[node.inputs[0]].shape.size();
  const std::optional<Shape> given = node.onnx_input(1) ? integers_of(graph, *node.onnx_input(1)) : op.integers("axes");
  if (!given) return std::nullopt;
  if (given->empty()) return axes_between(0, op.integer("noop_with_empty_axes", 0) != 0 ? 0 : rank);
  std::set<size_t> axes;
  for (const int64_t axis : *given) {
    if (!index_within(axis, rank)) return std::nullopt;
    axes.insert(*index_within(axis, rank));
  }
  return Shape(axes.begin(), axes.end());
}

ValueId Builder::constant(Tensor tensor) { return graph_.add_constant(name_ + "/constant", std::move(tensor)); }

ValueId Builder::scalar(float value) { return constant(make_tensor(DataType::kFloat32, {}, std::vector{value})); }

ValueId Builder::integers(const Shape& values, const std::optional<Shape>& shape) {
  return constant(make_tensor(DataType::kInt64, shape.value_or(Shape{std::ssize(values)}), values));
}

ValueId Builder::add(ops::Any op, std::vector<ValueId> inputs) {
  const std::string name =
      node_names_.unique(name_ + "/" + std::visit([](const auto& kind) { return kind.type(); }, op));
  return graph_.add_node(name, std::move(op), std::move(inputs), graph_.names.unique(name));
}

ValueId Builder::onnx(const std::string& type, std::vector<ValueId> inputs, Shape shape, ops::Onnx::Settings settings) {
  const std::string name = node_names_.unique(name_ + "/" + type);
  TensorSpec output{graph_.names.unique(name), graph_.values[type == "Where" ? inputs.back() : inputs.front()].type,
                    std::move(shape)};
  return graph_.add_onnx_node(name, {{}, type, std::move(settings)}, std::move(inputs), std::move(output));
}

ValueId Builder::unary(const std::string& type, ValueId input, ops::Onnx::Settings settings) {
  return onnx(type, {input}, shape(input), std::move(settings));
}

ValueId Builder::binary(const std::string& type, ValueId first, ValueId second) {
  if (type == "Add") return add(ops::Add{}, {first, second});
  return onnx(type, {first, second}, broadcast_shape(shape(first), shape(second)));
}

ValueId Builder::scale(ValueId input, float factor) {
  return factor == 1 ? input : binary("Mul", input, scalar(factor));
}

ValueId Builder::matmul(ValueId first, ValueId second) {
  const Shape left = shape(first);
  const Shape right = shape(second);
  if (left.back() != right[right.size() - 2]) fail("it cannot multiply {} by {}", to_string(left), to_string(right));
  if (const Tensor* matrix = floats_of(graph_, second); matrix != nullptr && right.size() == 2) {
    const std::optional<Encoding> given = graph_.values[second].given;
    const ValueId weights = constant(transposed(*matrix));
    if (given) graph_.values[weights].given = given_for_weights(*graph_.values[weights].constant, given->scales);
    return add(ops::Linear{}, {first, weights, constant(Tensor(DataType::kFloat32, {right[1]}))});
  }
  Shape result(right.begin(), right.end() - 2);
  if (left.size() > 1) {
    result = broadcast_shape({left.begin(), left.end() - 2}, result);
    result.push_back(left[left.size() - 2]);
  }
  result.push_back(right.back());
  return onnx("MatMul", {first, second}, result);
}

ValueId Builder::reduce(const std::string& type, ValueId input, const Shape& axes) {
  Shape result = shape(input);
  for (const int64_t axis : axes) result[axis] = 1;
  if (result == shape(input)) return input;
  if (graph_.opset >= (type == "ReduceSum" ? 13 : 18)) return onnx(type, {input, integers(axes)}, result);
  return onnx(type, {input}, result, {{"axes", axes}});
}

ValueId Builder::reshape(ValueId input, const Shape& to) {
  if (to == shape(input)) return input;
  const Value value = graph_.values[input];
  if (!value.constant) return add(ops::Reshape{{}, to}, {input});
  const ValueId result = constant(value.constant->reshaped(to));
  graph_.values[result].given = value.given;
  return result;
}

ValueId Builder::transpose(ValueId input, const Shape& order) {
  const Value value = graph_.values[input];
  Shape result;
  Shape moved;
  for (const int64_t axis : order) {
    if (result.emplace_back(value.shape[axis]) != 1) moved.push_back(axis);
  }
  if (std::ranges::is_sorted(moved)) return reshape(input, result);
  if (!value.constant) return onnx("Transpose", {input}, result, {{"perm", order}});
  const ValueId id = constant(permuted(*value.constant, order));
  graph_.values[id].given = value.given;
  return id;
}

ValueId Builder::swap_last_axes(ValueId input) {
  Shape order = axes_between(0, shape(input).size());
  std::swap(order[order.size() - 2], order.back());
  return transpose(input, order);
}

ValueId Builder::slice(ValueId input, size_t axis, int64_t start, int64_t length) {
  Shape result = shape(input);
  if (result[axis] == length) return input;
  result[axis] = length;
  const Shape starts{start};
  const Shape ends{start + length};
  const Shape axes{static_cast<int64_t>(axis)};
  if (graph_.opset >= 10) return onnx("Slice", {input, integers(starts), integers(ends), integers(axes)}, result);
  return onnx("Slice", {input}, result, {{"starts", starts}, {"ends", ends}, {"axes", axes}});
}

ValueId Builder::pad(ValueId input, size_t axis, int64_t before, int64_t after) {
  if (before == 0 && after == 0) return input;
  Shape result = shape(input);
  result[axis] += before + after;
  Shape pads(2 * result.size());
  pads[axis] = before;
  pads[result.size() + axis] = after;
  return graph_.opset >= 11 ? onnx("Pad", {input, integers(pads)}, result)
                            : onnx("Pad", {input}, result, {{"pads", pads}});
}

ValueId Builder::gather(ValueId input, size_t axis, const Shape& indices) {
  Shape result = shape(input);
  if (indices == axes_between(0, result[axis])) return input;
  result[axis] = std::ssize(indices);
  return onnx("Gather", {input, integers(indices)}, result, {{"axis", static_cast<int64_t>(axis)}});
}

ValueId Builder::take(ValueId matrix, ValueId indices) {
  const Shape from = shape(matrix);
  Shape result = shape(indices);
  result.push_back(from[1]);
  const Tensor* table = floats_of(graph_, matrix);
  const std::optional<Shape> rows = integers_of(graph_, indices);
  if (table == nullptr || !rows) return onnx("Gather", {matrix, indices}, result);
  std::vector<float> values;
  for (const int64_t index : *rows) {
    const std::optional<size_t> row = index_within(index, from[0]);
    if (!row) fail("its index {} is outside an axis of {}", index, from[0]);
    std::ranges::copy(table->values<float>().subspan(*row * from[1], from[1]), std::back_inserter(values));
  }
  return constant(make_tensor(DataType::kFloat32, result, values));
}

ValueId Builder::concat(const std::vector<ValueId>& inputs, size_t axis) {
  if (inputs.size() == 1) return inputs[0];
  Shape result = shape(inputs[0]);
  for (const ValueId id : std::span(inputs).subspan(1)) result[axis] += shape(id)[axis];
  return onnx("Concat", inputs, result, {{"axis", static_cast<int64_t>(axis)}});
}

void Builder::name_main_node() {
  Node* main = nullptr;
  for (Node& node : std::span(graph_.nodes).subspan(first_node_)) {
    if (main == nullptr || graph_.macs(node) >= graph_.macs(*main)) main = &node;
  }
  if (main != nullptr) main->name = name_;
}

}  // namespace hexane
