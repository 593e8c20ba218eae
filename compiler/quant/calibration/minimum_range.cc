// Minimum ranges: a class that no sample showed must still be able to win, and its probability to reach 1.
#include <ranges>

#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/bounds.h"
#include "compiler/quant/analysis/flow.h"
#include "compiler/quant/calibration/ranges.h"

namespace hexane {
namespace {

constexpr float kSureLogit = 8;  // or a lead over all other logits; it gives a probability of 0.9997

class MinimumRangeFinder {
 public:
  MinimumRangeFinder(const Graph& graph, const Statistics& statistics)
      : graph_(graph), statistics_(statistics), flow_(graph), bounds_(find_bounds(graph)) {}

  std::map<ValueId, Interval> run(const Parts& parts) && {
    for (const Part& part : parts) {
      if (part.is_probability) widen(part.value, bounds_[part.value].interval);
    }
    for (const Node& node : graph_.nodes | std::views::reverse) {
      if (node.is(Trait::kArgExtreme)) let_any_win(node);
      for (const ValueId output : node.outputs) {
        for (size_t input = 0; input < node.inputs.size() && ranges_.contains(output); ++input)
          widen(node.inputs[input], range_before(node, input, ranges_.at(output)));
      }
      if (node.op == Op::kCast && info(graph_.values[node.inputs[0]].type).kind != 'f')
        widen(node.outputs[0], bounds_[node.inputs[0]].interval);
    }
    return std::move(ranges_);
  }

 private:
  // An infinite range means that nothing is known.
  void widen(ValueId id, Interval range) {
    if (!is_activation(graph_.values[id]) || !range.is_finite()) return;
    range = bounds_[id].interval.clamp(range);
    ranges_[id] = range.hull(ranges_.emplace(id, range).first->second);
  }

  Interval seen(ValueId id) const { return statistics_.range(graph_.values[flow_.group[id]]); }

  void let_any_win(const Node& node) {
    const auto [low, high] = seen(node.inputs[0]);
    if (is_huge(low) || is_huge(high)) return;  // as a mask is
    const float lead = (high - low) / 8;
    widen(node.inputs[0], node.op == Op::kArgMax ? Interval{0, high + lead} : Interval{low - lead, 0});
  }

  // The range that an input must span for the node's output to span `range`.
  Interval range_before(const Node& node, size_t input, Interval range) const {
    const ValueId id = node.inputs[input];
    const Op op = node.op;
    if (bounds_[id].is_of_probabilities) return bounds_[id].interval;
    if (op == Op::kSoftmax) return {-kSureLogit / 2, seen(id).high + kSureLogit};
    if (node.is(Trait::kGivesProbabilities)) return {-kSureLogit, kSureLogit};
    if (op == Op::kRelu || op == Op::kReduceSum || op == Op::kConcat ||
        std::ranges::count(enclosing_inputs(node), id) > 0)
      return range;
    if (node.inputs.size() != 2) return {};

    const ValueId other = node.inputs[1 - input];
    if (op == Op::kAdd || op == Op::kSub) {
      const Tensor* constant = floats_of(graph_, other);
      const Interval term = constant != nullptr ? Histogram(constant->values<float>()).range() : Interval{0, 0};
      if (is_huge(term.low) || is_huge(term.high)) return range;
      const Interval added = term.scaled(op == Op::kSub && input == 0 ? -1 : 1);
      return Interval{range.low - added.high, range.high - added.low}.scaled(op == Op::kSub && input == 1 ? -1 : 1);
    }
    const std::optional<float> factor = scalar_of(graph_, other);
    if (!factor || !std::isnormal(*factor)) return {};
    if (op == Op::kMul) return range.scaled(1 / *factor);
    return op == Op::kDiv && input == 0 ? range.scaled(*factor) : Interval{};
  }

  const Graph& graph_;
  const Statistics& statistics_;
  const Flow flow_;
  const std::vector<Bounds> bounds_;
  std::map<ValueId, Interval> ranges_;
};

}  // namespace

void add_minimum_ranges(const Graph& graph, const Parts& parts, const Statistics& statistics, QuantHints& hints) {
  for (const auto& [id, range] : MinimumRangeFinder(graph, statistics).run(parts)) {
    Interval& hint = hints.minimum_ranges.try_emplace(id, Interval{0, 0}).first->second;
    hint = hint.hull(range);
  }
}

}  // namespace hexane
