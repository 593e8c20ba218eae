// Matches the subgraphs that stand for one op, and replaces each by that op.
#include <cfloat>
#include <cmath>
#include <numbers>

#include "compiler/import/onnx/onnx.h"
#include "compiler/transforms/passes.h"
#include "compiler/transforms/rewriter.h"
#include "runtime/base/arrays.h"

namespace hexane {
namespace {

// Wide enough for a constant that has been through float16.
bool near(double value, double wanted) { return std::abs(value - wanted) <= 1e-3 * std::abs(wanted); }

// A number times some values, in whatever order Mul, Div and Pow had them.
struct Product {
  double number = 1;
  std::vector<ValueId> values = {};

  bool is(double wanted, const std::vector<ValueId>& factors) const {
    return near(number, wanted) && std::ranges::is_permutation(values, factors);
  }
};

bool multiply(const Rewriter& rewriter, const Node* node, Product& product, int depth = 0) {
  constexpr int kDeepest = 8;
  const Graph& graph = rewriter.graph();
  if (node == nullptr || node->inputs.size() != 2 || depth > kDeepest) return false;
  const auto take = [&](ValueId id) {
    if (const std::optional<float> number = scalar_of(graph, id)) {
      product.number *= *number;
    } else if (!multiply(rewriter, rewriter.inner(id), product, depth + 1)) {
      product.values.push_back(id);
    }
  };
  const std::optional<float> second = scalar_of(graph, node->inputs[1]);
  if (node->op == Op::kMul) {
    std::ranges::for_each(node->inputs, take);
  } else if (node->op == Op::kDiv && second) {
    take(node->inputs[0]);
    product.number /= *second;
  } else if (node->op == Op::kPow && (second == 2.0F || second == 3.0F)) {
    product.values.insert(product.values.end(), static_cast<size_t>(*second), node->inputs[0]);
  } else {
    return false;
  }
  return true;
}

Product product_of(const Rewriter& rewriter, ValueId id) {
  Product product;
  return multiply(rewriter, rewriter.inner(id), product) ? product : Product{1, {id}};
}

// The input of the inner node of this op that gives the value.
std::optional<ValueId> argument(const Rewriter& rewriter, std::optional<ValueId> id, Op op) {
  const Node* node = id ? rewriter.inner(*id) : nullptr;
  return has_op(node, op) ? std::optional(node->inputs[0]) : std::nullopt;
}

// If the value is an inner Add, of which one operand passes the test: the other operand.
std::optional<ValueId> other_addend(const Rewriter& rewriter, std::optional<ValueId> id, auto test) {
  const Node* node = id ? rewriter.inner(*id) : nullptr;
  if (!has_op(node, Op::kAdd)) return std::nullopt;
  if (test(node->inputs[1])) return node->inputs[0];
  return test(node->inputs[0]) ? std::optional(node->inputs[1]) : std::nullopt;
}

std::optional<ValueId> added_to(const Rewriter& rewriter, ValueId id, float number) {
  return other_addend(rewriter, id, [&](ValueId addend) { return scalar_of(rewriter.graph(), addend) == number; });
}

// sqrt(2 / pi) (x + 0.044715 x^3), with or without x taken outside the bracket.
bool is_gelu_cubic(const Rewriter& rewriter, ValueId id, ValueId x) {
  constexpr double kCubic = 0.044715;
  const double scale = std::sqrt(2 / std::numbers::pi);
  const Product product = product_of(rewriter, id);
  return std::ranges::any_of(product.values, [&](ValueId sum) {
    const std::optional<ValueId> cube = other_addend(rewriter, sum, [&](ValueId addend) { return addend == x; });
    const std::optional<ValueId> square = added_to(rewriter, sum, 1);
    return (cube && product.is(scale, {sum}) && product_of(rewriter, *cube).is(kCubic, {x, x, x})) ||
           (square && product.is(scale, {x, sum}) && product_of(rewriter, *square).is(kCubic, {x, x}));
  });
}

// GELU and HardSwish, which are x times a gate made of x.
Replacement gated_activation(const Node& node, Rewriter& rewriter, Builder& build) {
  const Graph& graph = rewriter.graph();
  Product product;
  if (!multiply(rewriter, &node, product) || product.values.size() != 2) return {};
  for (const size_t side : {0, 1}) {
    const ValueId x = product.values[side];
    const ValueId gate = product.values[1 - side];
    if (graph.values[x].type != DataType::kFloat32 || build.shape(x) != build.shape(node.outputs[0])) continue;

    const std::optional<ValueId> curve = near(product.number, 0.5) ? added_to(rewriter, gate, 1) : std::nullopt;
    if (const auto inside = argument(rewriter, curve, Op::kErf);
        inside && product_of(rewriter, *inside).is(1 / std::numbers::sqrt2, {x}))
      return {build.add(Op::kGelu, {x})};
    if (const auto inside = argument(rewriter, curve, Op::kTanh); inside && is_gelu_cubic(rewriter, *inside, x))
      return {build.add(Op::kGelu, {x}, {{"approximate", "tanh"}})};

    const Node* ramp = rewriter.inner(gate);
    if (ramp == nullptr || !can_export(graph, Op::kHardSwish)) continue;
    if (ramp->op == Op::kHardSigmoid
            ? product.number == 1 && ramp->inputs[0] == x && near(ramp->attributes.real("alpha", 0.2F), 1.0 / 6) &&
                  ramp->attributes.real("beta", 0.5F) == 0.5F
            : near(product.number, 1.0 / 6) && clip_bounds(graph, *ramp) == std::pair(0.0F, 6.0F) &&
                  added_to(rewriter, ramp->inputs[0], 3) == x) {
      return {build.add(Op::kHardSwish, {x})};
    }
  }
  return {};
}

// A mean over all the axes from one on, which it keeps.
struct Mean {
  ValueId of;
  int64_t axis;
};

std::optional<Mean> mean_of(const Rewriter& rewriter, std::optional<ValueId> id) {
  const Node* node = id ? rewriter.inner(*id) : nullptr;
  if (has_op(node, Op::kGlobalAveragePool)) return Mean{node->inputs[0], 2};
  if (!has_op(node, Op::kReduceMean) || node->attributes.integer("keepdims", 1) == 0) return std::nullopt;
  const std::optional<Shape> axes = reduced_axes(rewriter.graph(), *node);
  if (!axes || axes->empty() || *axes != axes_between(axes->front(), rewriter.graph().values[*id].shape.size()))
    return std::nullopt;
  return Mean{node->inputs[0], axes->front()};
}

// What the value is the reciprocal of.
std::optional<ValueId> inverted(const Rewriter& rewriter, ValueId id) {
  const Node* node = rewriter.inner(id);
  if (has_op(node, Op::kDiv) && scalar_of(rewriter.graph(), node->inputs[0]) == 1.0F) return node->inputs[1];
  return argument(rewriter, id, Op::kReciprocal);
}

// Matches x / sqrt(mean(x^2) + epsilon): an RMS norm or, if x is something less its mean, a layer norm.
Replacement norm_of(ValueId x, std::optional<ValueId> divisor, Rewriter& rewriter, Builder& build) {
  const Graph& graph = rewriter.graph();
  std::optional<float> epsilon;
  const auto is_epsilon = [&](ValueId id) { return (epsilon = scalar_of(graph, id)).has_value(); };
  const std::optional<Mean> power =
      mean_of(rewriter, other_addend(rewriter, argument(rewriter, divisor, Op::kSqrt), is_epsilon));
  if (!power || !epsilon || !product_of(rewriter, power->of).is(1, {x, x}) ||
      graph.values[x].type != DataType::kFloat32)
    return {};
  const Shape shape = build.shape(x);
  if (build.shape(*divisor).size() != shape.size()) return {};

  const Node* difference = rewriter.inner(x, rewriter.producer(power->of)->op == Op::kPow ? 2 : 3);
  const std::optional<Mean> mean =
      has_op(difference, Op::kSub) ? mean_of(rewriter, difference->inputs[1]) : std::nullopt;
  const bool centred = mean && mean->of == difference->inputs[0] && mean->axis == power->axis;
  const Tensor ones =
      broadcast(make_tensor(DataType::kFloat32, {}, std::vector{1.0F}), {shape.begin() + power->axis, shape.end()});
  return {build.add(centred ? Op::kLayerNormalization : Op::kRMSNormalization,
                    {centred ? mean->of : x, build.constant(ones)},
                    {{"axis", power->axis - std::ssize(shape)}, {"epsilon", *epsilon}})};
}

Replacement norm(const Node& node, Rewriter& rewriter, Builder& build) {
  if (node.op == Op::kDiv) return norm_of(node.inputs[0], node.inputs[1], rewriter, build);
  if (node.op != Op::kMul) return {};
  const size_t side = inverted(rewriter, node.inputs[1]) ? 1 : 0;
  return norm_of(node.inputs[1 - side], inverted(rewriter, node.inputs[side]), rewriter, build);
}

// A gain or an offset after a norm goes into its parameters.
Replacement norm_parameters(const Node& node, Rewriter& rewriter, Builder& build) {
  const Graph& graph = rewriter.graph();
  const bool adds = node.op == Op::kAdd;
  if ((!adds && node.op != Op::kMul) || node.relu) return {};
  const size_t side = floats_of(graph, node.inputs[1]) != nullptr ? 1 : 0;
  const Tensor* operand = floats_of(graph, node.inputs[side]);
  const Node* source = rewriter.inner(node.inputs[1 - side]);
  const bool is_norm = has_op(source, Op::kLayerNormalization) || (!adds && has_op(source, Op::kRMSNormalization));
  if (operand == nullptr || !is_norm || source->outputs.size() != 1 || !source->output(0)) return {};

  const Shape shape = build.shape(source->inputs[0]);
  const Shape row = build.shape(source->inputs[1]);
  Shape sizes = operand->shape();
  sizes.erase(sizes.begin(), std::ranges::find_if(sizes, [](int64_t size) { return size != 1; }));
  if (shape != build.shape(node.outputs[0]) || (!sizes.empty() && sizes != row)) return {};
  std::vector<Tensor> parameters;
  for (const ValueId id : std::span(source->inputs).subspan(1)) {
    if (floats_of(graph, id) == nullptr || graph.values[id].qdq || build.shape(id) != row) return {};
    parameters.push_back(*floats_of(graph, id));
  }
  if (adds) parameters.resize(2, Tensor(DataType::kFloat32, row));

  const Tensor values = broadcast(operand->reshaped(sizes), row);
  std::vector inputs{source->inputs[0]};
  for (Tensor& parameter : parameters) {
    const std::span changed = parameter.values<float>();
    if (!adds) std::ranges::transform(changed, values.values<float>(), changed.begin(), std::multiplies());
    if (adds && inputs.size() == 2)
      std::ranges::transform(changed, values.values<float>(), changed.begin(), std::plus());
    inputs.push_back(build.constant(std::move(parameter)));
  }
  return {build.add(source->op, inputs, source->attributes)};
}

// What the value is the square of.
std::optional<ValueId> squared(const Rewriter& rewriter, ValueId id) {
  const Product product = product_of(rewriter, id);
  return product.number == 1 && product.values.size() == 2 && product.values[0] == product.values[1]
             ? std::optional(product.values[0])
             : std::nullopt;
}

// sqrt(a^2 + b^2), as in a spectrum, becomes large * sqrt(1 + (small / large)^2). Squares span twice the decibels of
// their roots, so 16 bits of them would turn all that is quiet into silence.
Replacement magnitude(const Node& node, Rewriter& rewriter, Builder& build) {
  if (node.op != Op::kSqrt || node.stays_float()) return {};
  std::optional<float> epsilon;
  const auto is_epsilon = [&](ValueId id) { return (epsilon = scalar_of(rewriter.graph(), id)).has_value(); };
  const Node* sum = rewriter.inner(other_addend(rewriter, node.inputs[0], is_epsilon).value_or(node.inputs[0]));
  if (!has_op(sum, Op::kAdd)) return {};
  const std::optional<ValueId> a = squared(rewriter, sum->inputs[0]);
  const std::optional<ValueId> b = squared(rewriter, sum->inputs[1]);
  if (!a || !b || rewriter.graph().values[*a].type != DataType::kFloat32 ||
      build.shape(*a) != build.shape(node.outputs[0]) || build.shape(*b) != build.shape(*a))
    return {};

  const auto root_of = [&](ValueId x, float more) {
    return build.add(Op::kSqrt, {build.add(Op::kAdd, {build.add(Op::kMul, {x, x}), build.scalar(more)})});
  };
  const std::vector sizes{build.add(Op::kAbs, {*a}), build.add(Op::kAbs, {*b})};
  const ValueId large = build.add(Op::kMax, sizes);
  const ValueId divisor = build.add(Op::kMax, {large, build.scalar(FLT_MIN)});
  const ValueId ratio = build.add(Op::kDiv, {build.add(Op::kMin, sizes), divisor});
  const ValueId result = build.add(Op::kMul, {large, root_of(ratio, 1)});
  return {epsilon ? root_of(result, *epsilon) : result};
}

Replacement clip_as_relu(const Node& node, Rewriter& rewriter, Builder& build) {
  const auto bounds = clip_bounds(rewriter.graph(), node);
  return bounds && bounds->first == 0 && bounds->second >= FLT_MAX ? Replacement{build.add(Op::kRelu, {node.inputs[0]})}
                                                                   : Replacement{};
}

Replacement padded_convolution(const Node& node, Rewriter& rewriter, Builder& build) {
  const Graph& graph = rewriter.graph();
  const Node* pad = node.op == Op::kConv ? rewriter.inner(node.inputs[0]) : nullptr;
  if (!has_op(pad, Op::kPad) || pad->attributes.text("mode", "constant") != "constant" || pad->input(3)) return {};
  const std::optional<float> value = pad->input(2) ? scalar_of(graph, *pad->input(2)) : 0.0F;
  const std::optional<Shape> pads = integers_of(graph, pad->inputs[1]);
  const size_t rank = node.window.axes.size() + 2;
  if (value != 0.0F || !pads || pads->size() != 2 * rank || std::ranges::min(*pads) < 0 ||
      graph.values[pad->inputs[0]].bytes() == 0)
    return {};
  if ((*pads)[0] + (*pads)[1] + (*pads)[rank] + (*pads)[rank + 1] != 0) return {};
  Window padded = node.window;
  for (size_t axis = 2; axis < rank; ++axis) {
    padded.axes[axis - 2].pad_before += (*pads)[axis];
    padded.axes[axis - 2].pad_after += (*pads)[rank + axis];
  }
  return {build.add(Op::kConv, {pad->inputs[0], node.inputs[1], node.inputs[2]}, node.attributes, padded)};
}

}  // namespace

void fuse_patterns(Graph& graph) {
  Rewriter::sweep(graph, {gated_activation, norm, norm_parameters, magnitude, clip_as_relu, padded_convolution});
}

}  // namespace hexane
