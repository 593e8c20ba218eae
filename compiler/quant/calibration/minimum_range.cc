// Minimum ranges: a class that no sample showed must still be able to win, and its probability to reach 1.
#include <ranges>

#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/bounds.h"
#include "compiler/quant/analysis/flow.h"
#include "compiler/quant/calibration/ranges.h"

namespace hexane {
namespace {

constexpr float kSureLogit = 8;  // or a lead over all other logits; it gives a probability of 0.9997

// The range that an input must span for the node's output to span `range`. The samples showed it to reach `peak`.
Interval range_before(const Graph& graph, const Node& node, size_t input, Interval range, float peak) {
  const Op op = node.op;
  if (op == Op::kSoftmax) return {-kSureLogit / 2, peak + kSureLogit};
  if (node.is(Trait::kGivesProbabilities)) return {-kSureLogit, kSureLogit};
  if (node.is_any({Op::kRelu, Op::kReduceSum, Op::kConcat}) ||
      std::ranges::count(enclosing_inputs(node), node.inputs[input]) > 0)
    return range;
  if (node.inputs.size() != 2) return {};
  const ValueId other = node.inputs[1 - input];
  if (op == Op::kAdd || op == Op::kSub) {
    const Tensor* constant = floats_of(graph, other);
    const Interval term = constant != nullptr ? Histogram(constant->values<float>()).range() : Interval{0, 0};
    if (is_huge(term.low) || is_huge(term.high)) return range;
    const Interval added = term.scaled(op == Op::kSub && input == 0 ? -1 : 1);
    return Interval{range.low - added.high, range.high - added.low}.scaled(op == Op::kSub && input == 1 ? -1 : 1);
  }
  const std::optional<float> factor = scalar_of(graph, other);
  if (!factor || !std::isnormal(*factor)) return {};
  if (op == Op::kMul) return range.scaled(1 / *factor);
  return op == Op::kDiv && input == 0 ? range.scaled(*factor) : Interval{};
}

// The range in which any of the scores that an ArgMax or ArgMin reads can win.
Interval winning_range(const Node& node, Interval seen) {
  if (is_huge(seen.low) || is_huge(seen.high)) return {};  // as a mask is
  const float lead = (seen.high - seen.low) / 8;
  return node.op == Op::kArgMax ? Interval{0, seen.high + lead} : Interval{seen.low - lead, 0};
}

}  // namespace

void add_minimum_ranges(const Graph& graph, const Parts& parts, const Statistics& statistics, QuantHints& hints) {
  const Flow flow(graph);
  const std::vector<Bounds> bounds = find_bounds(graph);
  std::map<ValueId, Interval> ranges;
  const auto seen = [&](ValueId id) { return statistics.range(graph.values[flow.group[id]]); };
  // An infinite range means that nothing is known.
  const auto widen = [&](ValueId id, Interval range) {
    if (!is_activation(graph.values[id]) || !range.is_finite()) return;
    range = bounds[id].interval.clamp(range);
    ranges[id] = range.hull(ranges.emplace(id, range).first->second);
  };

  for (const Part& part : parts) {
    if (part.is_probability) widen(part.value, bounds[part.value].interval);
  }
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (node.is(Trait::kArgExtreme)) widen(node.inputs[0], winning_range(node, seen(node.inputs[0])));
    for (const ValueId output : node.outputs) {
      for (size_t input = 0; input < node.inputs.size() && ranges.contains(output); ++input) {
        const ValueId id = node.inputs[input];
        widen(id, bounds[id].is_of_probabilities ? bounds[id].interval
                                                 : range_before(graph, node, input, ranges.at(output), seen(id).high));
      }
    }
    if (node.op == Op::kCast && info(graph.values[node.inputs[0]].type).kind != 'f')
      widen(node.outputs[0], bounds[node.inputs[0]].interval);
  }

  for (const auto& [id, range] : ranges) {
    Interval& hint = hints.minimum_ranges.try_emplace(id, Interval{0, 0}).first->second;
    hint = hint.hull(range);
  }
}

}  // namespace hexane
