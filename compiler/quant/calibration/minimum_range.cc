#include "compiler/quant/calibration/minimum_range.h"

#include <ranges>

#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/bounds.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane {
namespace {

constexpr float kSureLogit = 8;  // or lead over all others, which gives 0.9997

class RoomMaker {
 public:
  RoomMaker(const Graph& graph, const Statistics& statistics)
      : graph_(graph), statistics_(statistics), flow_(graph), bounds_(find_bounds(graph)) {}

  std::map<ValueId, Interval> run(const Parts& parts) && {
    for (const Part& part : parts) {
      if (part.is_probability) widen(part.value, bounds_[part.value].interval);
    }
    for (const Node& node : graph_.nodes | std::views::reverse) {
      if (node.is(Trait::kArgExtreme)) let_any_win(node);
      for (const ValueId output : node.outputs) {
        for (size_t input = 0; input < node.inputs.size() && rooms_.contains(output); ++input)
          widen(node.inputs[input], room_before(node, input, rooms_.at(output)));
      }
      if (node.op == Op::kCast && info(graph_.values[node.inputs[0]].type).kind != 'f')
        widen(node.outputs[0], bounds_[node.inputs[0]].interval);
    }
    return std::move(rooms_);
  }

 private:
  // An infinite room means that nothing is known.
  void widen(ValueId id, Interval room) {
    if (!is_activation(graph_.values[id]) || !room.is_finite()) return;
    room = bounds_[id].interval.clamp(room);
    rooms_[id] = room.hull(rooms_.emplace(id, room).first->second);
  }

  Interval seen(ValueId id) const {
    const auto found = statistics_.histograms.find(graph_.values[flow_.leader[id]].name);
    return found != statistics_.histograms.end() ? found->second.range() : Interval{0, 0};
  }

  void let_any_win(const Node& node) {
    const auto [low, high] = seen(node.inputs[0]);
    if (is_huge(low) || is_huge(high)) return;  // as a mask is
    const float lead = (high - low) / 8;
    widen(node.inputs[0], node.op == Op::kArgMax ? Interval{0, high + lead} : Interval{low - lead, 0});
  }

  // What a node needs of an input for its output to span `room`.
  Interval room_before(const Node& node, size_t input, Interval room) const {
    const ValueId id = node.inputs[input];
    const Op op = node.op;
    if (bounds_[id].is_of_probabilities) return bounds_[id].interval;
    if (op == Op::kSoftmax) return {-kSureLogit / 2, seen(id).high + kSureLogit};
    if (node.is(Trait::kGivesProbabilities)) return {-kSureLogit, kSureLogit};
    if (op == Op::kRelu || op == Op::kReduceSum || op == Op::kConcat ||
        std::ranges::count(enclosing_inputs(node), id) > 0)
      return room;
    if (node.inputs.size() != 2) return {};

    const ValueId other = node.inputs[1 - input];
    if (op == Op::kAdd || op == Op::kSub) {
      const Tensor* constant = floats_of(graph_, other);
      const Interval term = constant != nullptr ? Histogram(constant->values<float>()).range() : Interval{0, 0};
      if (is_huge(term.low) || is_huge(term.high)) return room;
      const Interval added = term.scaled(op == Op::kSub && input == 0 ? -1 : 1);
      return Interval{room.low - added.high, room.high - added.low}.scaled(op == Op::kSub && input == 1 ? -1 : 1);
    }
    const std::optional<float> factor = scalar_of(graph_, other);
    if (!factor || !std::isnormal(*factor)) return {};
    if (op == Op::kMul) return room.scaled(1 / *factor);
    return op == Op::kDiv && input == 0 ? room.scaled(*factor) : Interval{};
  }

  const Graph& graph_;
  const Statistics& statistics_;
  const Flow flow_;
  const std::vector<Bounds> bounds_;
  std::map<ValueId, Interval> rooms_;
};

}  // namespace

void add_minimum_ranges(const Graph& graph, const Parts& parts, const Statistics& statistics, QuantHints& hints) {
  for (const auto& [id, room] : RoomMaker(graph, statistics).run(parts)) {
    Interval& range = hints.minimum_ranges.try_emplace(id, Interval{0, 0}).first->second;
    range = range.hull(room);
  }
}

}  // namespace hexane
