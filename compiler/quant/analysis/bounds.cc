#include "compiler/quant/analysis/bounds.h"

#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane {
namespace {

class BoundsFinder {
 public:
  explicit BoundsFinder(const Graph& graph) : graph_(graph), bounds_(graph.values.size()) {}

  std::vector<Bounds> run() && {
    for (const Node& node : graph_.nodes) {
      Interval interval = interval_after(node);
      if (node.relu || node.op == Op::kRelu) interval = {std::max(interval.low, 0.0F), std::max(interval.high, 0.0F)};
      const auto has_probabilities = [&](ValueId id) { return bounds_[id].is_of_probabilities; };
      const bool is_of_probabilities = node.is(Trait::kGivesProbabilities) ||
                                       (interval.is_finite() && std::ranges::any_of(node.inputs, has_probabilities));
      for (const ValueId id : node.outputs) bounds_[id] = {interval, is_of_probabilities};
      if (node.is(Trait::kArgExtreme)) bounds_[node.outputs[0]] = {indices(node, 0)};
      if (node.op == Op::kTopK && node.output(1)) bounds_[*node.output(1)] = {indices(node, -1)};
    }
    return std::move(bounds_);
  }

 private:
  Interval interval_of(ValueId id) const {
    const Tensor* constant = floats_of(graph_, id);
    if (constant == nullptr || constant->bytes().empty()) return bounds_[id].interval;
    const auto [low, high] = std::ranges::minmax(constant->values<float>());
    return low <= high ? Interval{low, high} : Interval{};
  }

  Interval interval_after(const Node& node) const {
    const Op op = node.op;
    // Integers may wrap, so they keep their bounds only where they are moved.
    if (info(graph_.values[node.outputs[0]].type).kind != 'f' && moved_inputs(node).empty()) return {};
    if (node.is(Trait::kGivesProbabilities)) return {0, 1};
    if (op == Op::kTanh) return {-1, 1};
    if (op == Op::kClip) return clipped(node);
    if (op == Op::kSqrt) return {0, std::sqrt(std::max(interval_of(node.inputs[0]).high, 0.0F))};
    if (op == Op::kAdd || op == Op::kSub || op == Op::kMul || op == Op::kDiv)
      return arithmetic(op, node.inputs[0], node.inputs[1]);

    const std::span inputs = enclosing_inputs(node);
    Interval all = inputs.empty() ? Interval{} : Interval{0, 0};  // zero, since a pool may count its padding
    for (const ValueId id : inputs) all = all.hull(interval_of(id));
    return all;
  }

  Interval indices(const Node& node, int64_t usual_axis) const {
    const Shape& shape = graph_.values[node.inputs[0]].shape;
    const std::optional<size_t> axis = index_within(node.attributes.integer("axis", usual_axis), shape.size());
    return axis ? Interval{0, static_cast<float>(shape[*axis] - 1)} : Interval{};
  }

  Interval clipped(const Node& node) const {
    const float low = node.input(1) ? interval_of(*node.input(1)).low : -INFINITY;
    const float high = node.input(2) ? interval_of(*node.input(2)).high : INFINITY;
    return Interval{std::min(low, high), high}.clamp(interval_of(node.inputs[0]));
  }

  Interval arithmetic(Op op, ValueId first, ValueId second) const {
    const Interval a = interval_of(first);
    const Interval b = interval_of(second);
    if (!a.is_finite() || !b.is_finite()) return {};
    if (op == Op::kDiv) return b.low > 0 ? a.scaled(1 / b.low).hull(a.scaled(1 / b.high)) : Interval{};
    if (op == Op::kMul) return a.scaled(b.low).hull(a.scaled(b.high));
    return op == Op::kAdd ? Interval{a.low + b.low, a.high + b.high} : Interval{a.low - b.high, a.high - b.low};
  }

  const Graph& graph_;
  std::vector<Bounds> bounds_;
};

}  // namespace

std::span<const ValueId> enclosing_inputs(const Node& node) {
  if (node.is_any({Op::kAveragePool, Op::kCast, Op::kGlobalAveragePool, Op::kReduceMean, Op::kTopK}) ||
      interpolates(node))
    return std::span(node.inputs).first(1);
  const Op op = node.op;
  if (op == Op::kMax || op == Op::kMin || op == Op::kMean) return node.inputs;
  return op == Op::kPad ? std::span<const ValueId>() : moved_inputs(node);
}

std::vector<Bounds> find_bounds(const Graph& graph) { return BoundsFinder(graph).run(); }

}  // namespace hexane
