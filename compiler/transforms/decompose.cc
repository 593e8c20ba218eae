#include "compiler/transforms/decompose.h"

#include <limits>

namespace hexane {
namespace {

using Results = Rewriter::Results;

const ops::Onnx& op_of(const Node& node) { return std::get<ops::Onnx>(node.op); }

Results variadic(const Node& node, Builder& build) {
  const std::string type = node.type();
  const bool sums = type == "Sum" || type == "Mean";
  if (!sums && node.inputs.size() == 2) return {};
  // No node may read only constants.
  std::vector<ValueId> inputs = node.inputs;
  std::ranges::partition(inputs, [&](ValueId id) { return !build.graph().values[id].constant; });
  ValueId result = inputs[0];
  for (const ValueId id : std::span(inputs).subspan(1)) result = build.binary(sums ? "Add" : type, result, id);
  return {type == "Mean" ? build.scale(result, 1 / static_cast<float>(inputs.size())) : result};
}

ValueId square(ValueId x, Builder& build) { return build.binary("Mul", x, x); }

// The value's encoding reaches this high, whatever the samples do.
ValueId with_room(ValueId id, float high, Builder& build) {
  build.graph().values[id].room.high = high;
  return id;
}

// Of values whose largest is 0, so the sum runs from 1 for a peaked row up to the length for a flat one. 16 bits over
// all of a long row's range would be too coarse for a peaked one, so such a sum is taken twice, and
// log(sum) = log(min(sum, knee)) + log(max(sum / knee, 1)).
ValueId log_sum_exp(ValueId x, const Shape& axes, Builder& build) {
  constexpr float kLeastKnee = 16;
  const ValueId powers = build.unary("Exp", x);
  const auto sum = [&](float most) { return with_room(build.reduce("ReduceSum", powers, axes), most, build); };
  const auto log = [&](ValueId id, float most) { return with_room(build.unary("Log", id), std::log(most), build); };
  float length = 1;
  for (const int64_t axis : axes) length *= static_cast<float>(build.shape(x)[axis]);
  if (length <= kLeastKnee) return log(sum(length), length);

  const float knee = std::max(kLeastKnee, std::sqrt(length));
  const ValueId fine = log(build.binary("Min", sum(knee), build.scalar(knee)), knee);
  const ValueId coarse = log(build.binary("Max", build.scale(sum(length), 1 / knee), build.scalar(1)), length / knee);
  return with_room(build.binary("Add", fine, coarse), std::log(length), build);
}

// By halves, so that the depth grows only with the logarithm of the length.
ValueId product(ValueId x, size_t axis, Builder& build) {
  const int64_t length = build.shape(x)[axis];
  if (length == 1) return x;
  const int64_t half = length / 2;
  const ValueId first = build.slice(x, axis, 0, half);
  const ValueId even = product(build.binary("Mul", first, build.slice(x, axis, half, half)), axis, build);
  return length % 2 == 0 ? even : build.binary("Mul", even, build.slice(x, axis, length - 1, 1));
}

Results reduction(const Node& node, Builder& build) {
  const std::optional<Shape> axes = reduced_axes(build.graph(), node);
  if (!axes) return {};
  const std::string type = node.type();
  const Shape shape = build.shape(node.outputs[0]);
  ValueId x = node.inputs[0];
  const bool reduces = element_count(shape) != element_count(build.shape(x));
  const auto sum = [&](ValueId id) { return build.reduce("ReduceSum", id, *axes); };
  if (type == "ReduceL1" || (type == "ReduceL2" && !reduces)) {
    x = sum(build.unary("Abs", x));
  } else if (type == "ReduceL2") {
    x = build.unary("Sqrt", sum(square(x, build)));
  } else if (type == "ReduceSumSquare") {
    x = sum(square(x, build));
  } else if (type == "ReduceLogSum") {
    x = build.unary("Log", sum(x));
  } else if (type == "ReduceProd") {
    for (const int64_t axis : *axes) x = product(x, axis, build);
  } else if (type == "ReduceLogSumExp" && reduces) {
    // A row of minus infinities must not be taken from itself.
    const ValueId largest = build.reduce("ReduceMax", x, *axes);
    const ValueId shift = build.binary("Max", largest, build.scalar(std::numeric_limits<float>::lowest()));
    x = build.binary("Add", log_sum_exp(build.binary("Sub", x, shift), *axes, build), shift);
  } else if (reduces) {
    return {};
  }
  return {build.reshape(x, shape)};
}

Results log_softmax(const Node& node, Builder& build) {
  const ValueId x = node.inputs[0];
  const size_t rank = build.shape(x).size();
  const auto [given, flattens] = op_of(node).softmax_axis(build.graph().opset);
  const std::optional<size_t> axis = index_within(given, rank);
  if (!axis) return {};
  const Shape axes = axes_between(*axis, flattens ? rank : *axis + 1);
  const ValueId shifted = build.binary("Sub", x, build.reduce("ReduceMax", x, axes));
  return {build.binary("Sub", shifted, log_sum_exp(shifted, axes, build))};
}

Results lp_normalisation(const Node& node, Builder& build) {
  const ValueId x = node.inputs[0];
  const std::optional<size_t> axis = index_within(op_of(node).integer("axis", -1), build.shape(x).size());
  if (!axis) return {};
  const bool euclidean = op_of(node).integer("p", 2) == 2;
  ValueId norm =
      build.reduce("ReduceSum", euclidean ? square(x, build) : build.unary("Abs", x), axes_between(*axis, *axis + 1));
  if (euclidean) norm = build.unary("Sqrt", norm);
  // Zeros stay zeros.
  return {build.binary("Div", x, build.binary("Max", norm, build.scalar(std::numeric_limits<float>::min())))};
}

Results norm_statistics(const Node& node, Builder& build) {
  const ops::Onnx& op = op_of(node);
  const ValueId x = node.inputs[0];
  const Shape shape = build.shape(x);
  const std::optional<size_t> axis = index_within(op.integer("axis", -1), shape.size());
  if (!axis || (!node.onnx_output(1) && !node.onnx_output(2))) return {};
  const Shape axes = axes_between(*axis, shape.size());
  Results results;
  const ValueId mean = build.reduce("ReduceMean", x, axes);
  if (node.onnx_output(1)) results.push_back(mean);
  if (node.onnx_output(2)) {
    // From a mean of its own, since the other is an output and has only an output's bits.
    const ValueId deviation = build.binary("Sub", x, node.onnx_output(1) ? build.reduce("ReduceMean", x, axes) : mean);
    const ValueId variance = build.reduce("ReduceMean", square(deviation, build), axes);
    const ValueId padded = build.binary("Sub", variance, build.scalar(-op.real("epsilon", 1e-5F)));
    results.push_back(build.unary("Reciprocal", build.unary("Sqrt", padded)));
  }
  if (node.onnx_output(0)) results.insert(results.begin(), build.onnx(op.onnx_type, node.inputs, shape, op.settings));
  return results;
}

Results spell(const Node& node, Rewriter& rewriter, Builder& build) {
  static const std::map<std::string, Results (*)(const Node&, Builder&)> rules = {
      {"Conv", spell_3d_convolution},
      {"ConvTranspose", spell_transposed_convolution},
      {"Einsum", spell_einsum},
      {"LayerNormalization", norm_statistics},
      {"LogSoftmax", log_softmax},
      {"LpNormalization", lp_normalisation},
      {"Max", variadic},
      {"Mean", variadic},
      {"Min", variadic},
      {"Sum", variadic}};
  const std::string type = node.type();
  const auto rule = type.starts_with("Reduce") ? reduction : rules.contains(type) ? rules.at(type) : nullptr;
  if (rule == nullptr) return {};
  const std::vector<Value>& values = rewriter.graph().values;
  const bool empty = std::ranges::any_of(
      node.inputs, [&](ValueId id) { return values[id].type == DataType::kFloat32 && values[id].bytes() == 0; });
  const bool plain = !empty && values[node.inputs[0]].type == DataType::kFloat32 && values[node.outputs[0]].bytes() > 0;
  return plain ? rule(node, build) : Results{};
}

}  // namespace

void spell_out(Graph& graph) { Rewriter::sweep(graph, {spell}); }

}  // namespace hexane
