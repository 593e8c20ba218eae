#include "compiler/quant/analysis/bounds.h"

#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane {
namespace {

Interval arithmetic_bounds(Op op, Interval a, Interval b) {
  if (!a.is_finite() || !b.is_finite()) return {};
  if (op == Op::kDiv) return b.low > 0 ? a.scaled(1 / b.low).hull(a.scaled(1 / b.high)) : Interval{};
  if (op == Op::kMul) return a.scaled(b.low).hull(a.scaled(b.high));
  return op == Op::kAdd ? Interval{a.low + b.low, a.high + b.high} : Interval{a.low - b.high, a.high - b.low};
}

// The interval of a node's outputs, from the bounds of the values before it.
Interval interval_after(const Graph& graph, const Node& node, std::span<const Bounds> bounds) {
  const auto before = [&](ValueId id) {
    const Tensor* constant = floats_of(graph, id);
    if (constant == nullptr || constant->bytes().empty()) return bounds[id].interval;
    const auto [low, high] = std::ranges::minmax(constant->values<float>());
    return low <= high ? Interval{low, high} : Interval{};
  };
  const Op op = node.op;
  // Integers may wrap, so they keep their bounds only where they are moved.
  if (info(graph.values[node.outputs[0]].type).kind != 'f' && moved_inputs(node).empty()) return {};
  if (node.is(Trait::kGivesProbabilities)) return {0, 1};
  if (op == Op::kTanh) return {-1, 1};
  if (op == Op::kSqrt) return {0, std::sqrt(std::max(before(node.inputs[0]).high, 0.0F))};
  if (op == Op::kClip) {
    const float low = node.input(1) ? before(*node.input(1)).low : -INFINITY;
    const float high = node.input(2) ? before(*node.input(2)).high : INFINITY;
    return Interval{std::min(low, high), high}.clamp(before(node.inputs[0]));
  }
  if (node.is_any({Op::kAdd, Op::kSub, Op::kMul, Op::kDiv}))
    return arithmetic_bounds(op, before(node.inputs[0]), before(node.inputs[1]));
  const std::span inputs = enclosing_inputs(node);
  Interval all = inputs.empty() ? Interval{} : Interval{0, 0};  // zero, since a pool may count its padding
  for (const ValueId id : inputs) all = all.hull(before(id));
  return all;
}

}  // namespace

std::span<const ValueId> enclosing_inputs(const Node& node) {
  if (node.is_any({Op::kAveragePool, Op::kCast, Op::kGlobalAveragePool, Op::kReduceMean, Op::kTopK}) ||
      interpolates(node))
    return std::span(node.inputs).first(1);
  if (node.is_any({Op::kMax, Op::kMin, Op::kMean})) return node.inputs;
  return node.op == Op::kPad ? std::span<const ValueId>() : moved_inputs(node);
}

std::vector<Bounds> find_bounds(const Graph& graph) {
  std::vector<Bounds> bounds(graph.values.size());
  for (const Node& node : graph.nodes) {
    Interval interval = interval_after(graph, node, bounds);
    if (node.relu || node.op == Op::kRelu) interval = {std::max(interval.low, 0.0F), std::max(interval.high, 0.0F)};
    const auto has_probabilities = [&](ValueId id) { return bounds[id].is_of_probabilities; };
    const bool is_of_probabilities = node.is(Trait::kGivesProbabilities) ||
                                     (interval.is_finite() && std::ranges::any_of(node.inputs, has_probabilities));
    for (const ValueId id : node.outputs) {
      const std::optional<int64_t> count = choice_count(graph, node, id);
      bounds[id] = count ? Bounds{{0, static_cast<float>(*count - 1)}} : Bounds{interval, is_of_probabilities};
    }
  }
  return bounds;
}

}  // namespace hexane
