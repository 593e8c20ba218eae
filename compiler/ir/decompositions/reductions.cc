// Decomposes reductions, variadic ops, LogSoftmax and the rarer forms of norms.
#include <limits>

#include "compiler/ir/rules.h"

namespace hexane {
namespace {

ValueId square(ValueId x, Builder& build) { return build.add(Op::kMul, {x, x}); }

// Makes the value's encoding span 0 to `high`, whatever the samples do.
ValueId spanning(ValueId id, float high, Builder& build) {
  build.minimum_ranges[id] = {0, high};
  return id;
}

// Of values whose largest is 0, so the sum runs from 1 for a peaked row up to the length for a flat one. 16 bits over
// all of a long row's range would be too coarse for a peaked one, so such a sum is taken twice, and
// log(sum) = log(min(sum, knee)) + log(max(sum / knee, 1)).
ValueId log_sum_exp(ValueId x, const Shape& axes, Builder& build) {
  constexpr float kLeastKnee = 16;
  const ValueId powers = build.add(Op::kExp, {x});
  const auto sum = [&](float most) { return spanning(build.reduce(Op::kReduceSum, powers, axes), most, build); };
  const auto log = [&](ValueId id, float most) { return spanning(build.add(Op::kLog, {id}), std::log(most), build); };
  float length = 1;
  for (const int64_t axis : axes) length *= static_cast<float>(build.shape(x)[axis]);
  if (length <= kLeastKnee) return log(sum(length), length);

  const float knee = std::max(kLeastKnee, std::sqrt(length));
  const ValueId fine = log(build.add(Op::kMin, {sum(knee), build.scalar(knee)}), knee);
  const ValueId coarse = log(build.add(Op::kMax, {build.scale(sum(length), 1 / knee), build.scalar(1)}), length / knee);
  return spanning(build.add(Op::kAdd, {fine, coarse}), std::log(length), build);
}

// A product along an axis, by halves, so that the graph's depth grows only with the logarithm of the length.
ValueId product(ValueId x, size_t axis, Builder& build) {
  const int64_t length = build.shape(x)[axis];
  if (length == 1) return x;
  const int64_t half = length / 2;
  const ValueId first = build.slice(x, axis, 0, half);
  const ValueId even = product(build.add(Op::kMul, {first, build.slice(x, axis, half, half)}), axis, build);
  return length % 2 == 0 ? even : build.add(Op::kMul, {even, build.slice(x, axis, length - 1, 1)});
}

}  // namespace

Replacement decompose_variadic(const Node& node, Builder& build) {
  const Op op = node.op;
  const bool sums = op == Op::kSum || op == Op::kMean;
  if (!sums && node.inputs.size() == 2) return {};
  // No node may read only constants.
  std::vector<ValueId> inputs = node.inputs;
  std::ranges::partition(inputs, [&](ValueId id) { return !build.graph().values[id].constant; });
  ValueId result = inputs[0];
  for (const ValueId id : std::span(inputs).subspan(1)) result = build.add(sums ? Op::kAdd : op, {result, id});
  return {op == Op::kMean ? build.scale(result, 1 / static_cast<float>(inputs.size())) : result};
}

Replacement decompose_reduction(const Node& node, Builder& build) {
  const std::optional<Shape> axes = reduced_axes(build.graph(), node);
  if (!axes) return {};
  const Op op = node.op;
  const Shape shape = build.shape(node.outputs[0]);
  ValueId x = node.inputs[0];
  const bool reduces = element_count(shape) != element_count(build.shape(x));
  const auto sum = [&](ValueId id) { return build.reduce(Op::kReduceSum, id, *axes); };
  if (op == Op::kReduceL1 || (op == Op::kReduceL2 && !reduces)) {
    x = sum(build.add(Op::kAbs, {x}));
  } else if (op == Op::kReduceL2) {
    x = build.add(Op::kSqrt, {sum(square(x, build))});
  } else if (op == Op::kReduceSumSquare) {
    x = sum(square(x, build));
  } else if (op == Op::kReduceLogSum) {
    x = build.add(Op::kLog, {sum(x)});
  } else if (op == Op::kReduceProd) {
    for (const int64_t axis : *axes) x = product(x, axis, build);
  } else if (op == Op::kReduceLogSumExp && reduces) {
    // The shift is kept finite, or a row of minus infinities would give NaN.
    const ValueId largest = build.reduce(Op::kReduceMax, x, *axes);
    const ValueId shift = build.add(Op::kMax, {largest, build.scalar(std::numeric_limits<float>::lowest())});
    x = build.add(Op::kAdd, {log_sum_exp(build.add(Op::kSub, {x, shift}), *axes, build), shift});
  } else if (reduces) {
    return {};
  }
  return {build.reshape(x, shape)};
}

Replacement decompose_log_softmax(const Node& node, Builder& build) {
  const ValueId x = node.inputs[0];
  const Shape axes{static_cast<int64_t>(softmax_axis(build.graph(), node))};
  const ValueId shifted = build.add(Op::kSub, {x, build.reduce(Op::kReduceMax, x, axes)});
  return {build.add(Op::kSub, {shifted, log_sum_exp(shifted, axes, build)})};
}

Replacement decompose_lp_normalisation(const Node& node, Builder& build) {
  const ValueId x = node.inputs[0];
  const std::optional<size_t> axis = index_within(node.attributes.integer("axis", -1), build.shape(x).size());
  if (!axis) return {};
  const bool euclidean = node.attributes.integer("p", 2) == 2;
  ValueId norm = build.reduce(Op::kReduceSum, euclidean ? square(x, build) : build.add(Op::kAbs, {x}),
                              axes_between(*axis, *axis + 1));
  if (euclidean) norm = build.add(Op::kSqrt, {norm});
  // Zeros stay zeros.
  return {build.add(Op::kDiv, {x, build.add(Op::kMax, {norm, build.scalar(std::numeric_limits<float>::min())})})};
}

Replacement decompose_norm_statistics(const Node& node, Builder& build) {
  const ValueId x = node.inputs[0];
  const Shape shape = build.shape(x);
  const std::optional<size_t> axis = index_within(node.attributes.integer("axis", -1), shape.size());
  if (!axis || (!node.output(1) && !node.output(2))) return {};
  const Shape axes = axes_between(*axis, shape.size());
  Replacement results;
  const ValueId mean = build.reduce(Op::kReduceMean, x, axes);
  if (node.output(1)) results.push_back(mean);
  if (node.output(2)) {
    // The deviation has a mean of its own, since one that is an output has only an output's bits.
    const ValueId deviation = build.add(Op::kSub, {x, node.output(1) ? build.reduce(Op::kReduceMean, x, axes) : mean});
    const ValueId variance = build.reduce(Op::kReduceMean, square(deviation, build), axes);
    const ValueId padded = build.add(Op::kSub, {variance, build.scalar(-node.attributes.real("epsilon", 1e-5F))});
    results.push_back(build.add(Op::kReciprocal, {build.add(Op::kSqrt, {padded})}));
  }
  if (node.output(0)) results.insert(results.begin(), build.add(node.op, node.inputs, node.attributes));
  return results;
}

}  // namespace hexane
