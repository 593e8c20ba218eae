#include "compiler/quant/calibration/clamp_range.h"

#include <cfloat>

#include "compiler/ir/builder.h"

namespace hexane {
namespace {

bool is_bounded(Interval interval) { return std::isfinite(interval.low) || std::isfinite(interval.high); }

Interval scaled(Interval interval, float factor) {
  return factor == 0 || !std::isfinite(factor) ? Interval{} : interval.scaled(factor);
}

// Goes back from the outputs, and finds the range of each input that can affect its node's result.
class ClampFinder {
 public:
  ClampFinder(const Graph& graph, const Flow& flow, const Statistics& statistics,
              const std::map<ValueId, Curve>& curves)
      : graph_(graph),
        flow_(flow),
        statistics_(statistics),
        curves_(curves),
        result_{std::vector(graph.values.size(), Interval{0, 0}), std::vector<bool>(graph.values.size()), {}} {}

  ClampAnalysis run(std::span<const Bounds> bounds, int bits) && {
    const std::map<ValueId, Interval> unsaturated = unsaturated_ranges(bits);
    for (const ValueId id : graph_.outputs) clamp_range(id) = clamp_range(id).hull(bounds[id].interval);
    for (size_t position = graph_.nodes.size(); position-- > 0;) {
      const Node& node = graph_.nodes[position];
      // A softened mask would be lost in the steps that a model has chosen for the real one.
      if (graph_.values[node.outputs[0]].qdq) clamp_range(node.outputs[0]) = {};
      if (const auto ends = clip_bounds(graph_, node); ends && flow_.group[node.inputs[0]] == node.outputs[0]) {
        const auto end = [](float bound) { return std::abs(bound) < FLT_MAX ? bound : bound * INFINITY; };
        clamp_range(node.outputs[0]) =
            Interval{end(ends->first), end(ends->second)}.clamp(clamp_range(node.outputs[0]));
        continue;
      }
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const ValueId id = node.inputs[i];
        if (graph_.values[id].type != DataType::kFloat32) continue;
        Interval need = input_range(position, i);
        soften(position, i, need);
        if (const auto part = unsaturated.find(id); part != unsaturated.end() && flow_.root[node.outputs[0]] == id)
          need = {std::max(need.low, part->second.low), std::min(need.high, part->second.high)};
        clamp_range(id) = clamp_range(id).hull(need);
      }
    }
    spread_masks();
    return std::move(result_);
  }

 private:
  Interval& clamp_range(ValueId id) { return result_.intervals[flow_.group[id]]; }

  // For each chain's root: the range outside which all functions of it that leave the chain are flat.
  std::map<ValueId, Interval> unsaturated_ranges(int bits) const {
    std::map<ValueId, std::vector<const Curve*>> exits;
    for (const Node& node : graph_.nodes) {
      const ValueId id = node.outputs[0];
      if (flow_.root[id] != id && !flow_.feeds_only_chain[id])
        exits[flow_.root[id]].push_back(curves_.contains(id) ? &curves_.at(id) : nullptr);
    }
    for (const Node& node : graph_.nodes) {
      // A QDQ encoding ends a chain, so its node is a reader that has no curve.
      for (const ValueId id : node.inputs) {
        if (graph_.values[node.outputs[0]].qdq) exits[flow_.root[id]].push_back(nullptr);
      }
    }
    std::map<ValueId, Interval> ranges;
    for (const auto& [root, functions] : exits) {
      if (std::ranges::count(functions, nullptr) == 0)
        ranges[root] = unsaturated_range(curves_.at(root), functions, bits);
    }
    return ranges;
  }

  Interval input_range(size_t position, size_t input) {
    const Node& node = graph_.nodes[position];
    const Op op = node.op;
    if (op == Op::kSoftmax) return {softmax_floor(node), INFINITY};
    if (!is_activation(graph_.values[node.outputs[0]])) return {};
    if (moves_input(node, node.inputs[input]) || op == Op::kCast || op == Op::kMax || op == Op::kMin) {
      Interval all{0, 0};
      for (const ValueId id : node.outputs) all = all.hull(clamp_range(id));
      return all;
    }

    const Interval output = clamp_range(node.outputs[0]);
    if (!is_bounded(output) || node.inputs.size() != 2) return {};
    const ValueId other = node.inputs[1 - input];
    if (op == Op::kAdd) return term_range(output, other, 1);
    if (op == Op::kSub) return input == 0 ? term_range(output, other, -1) : scaled(term_range(output, other, 1), -1);
    const std::optional<float> number = scalar_of(graph_, other);
    if (!number) return {};
    if (op == Op::kMul) return scaled(output, 1 / mask_factor(position, input, *number, output));
    return op == Op::kDiv && input == 0 ? scaled(output, *number) : Interval{};
  }

  // The score below which all of a row's scores together are too small for 16 bits, even beside the least of the rows'
  // peaks. A row that is wholly masked does not count, unless by infinities: the model then wants its NaNs. The margin
  // is for rows that the samples did not have.
  float softmax_floor(const Node& node) const {
    constexpr float kNegligible = 11;
    constexpr float kMargin = 0.25F;
    const auto peaks = statistics_.row_peaks.find(graph_.values[node.outputs[0]].name);
    if (peaks == statistics_.row_peaks.end() || peaks->second.of_all == -INFINITY) return -INFINITY;
    const float top = range_of(node.inputs[0]).high;
    const bool has_masked_rows = top < kMaskSize / 2 && std::isfinite(peaks->second.of_unmasked);
    const float peak = has_masked_rows ? peaks->second.of_unmasked : peaks->second.of_all;
    const auto length = static_cast<float>(softmax_rows(graph_, node).channels);
    const float floor = peak - kNegligible - std::log(length) - kMargin * (top - peak);
    return std::isfinite(floor) ? std::min(floor, 0.0F) : -INFINITY;
  }

  // The clamp range of x, from that of x + sign * other. An activation may go further than in the samples.
  Interval term_range(Interval sum, ValueId other, float sign) const {
    const Interval term = scaled(range_of(other), sign);
    if (graph_.values[other].constant) return {sum.low - term.high, sum.high - term.low};
    return {1.5F * sum.low - 2 * term.high, 1.5F * sum.high - 2 * term.low};
  }

  // In (1 - mask) * -3.4e38, a factor that just reaches the end of the product's clamp range does as well.
  float mask_factor(size_t position, size_t input, float factor, Interval product) {
    const Node& node = graph_.nodes[position];
    const Histogram* flags = histogram_of(node.inputs[input]);
    if (!is_huge(factor) || flags == nullptr || !flags->is_whole()) return factor;
    const bool reaches_low = std::isfinite(product.low);
    const float end = reaches_low ? product.low : product.high;
    const Interval seen = scaled(flags->range(), std::copysign(1.0F, factor));
    if (end == 0 || std::abs(end) >= std::abs(factor) || (reaches_low ? seen.high : seen.low) != 0) return factor;

    Tensor softer = *graph_.values[node.inputs[1 - input]].constant;
    softer.values<float>()[0] = std::copysign(end, factor);
    result_.softer_constants.emplace(std::pair(position, 1 - input), std::move(softer));
    result_.is_masked[flow_.group[node.inputs[input]]] = true;
    return std::copysign(end, factor);
  }

  void soften(size_t position, size_t input, Interval need) {
    const Tensor* constant = graph_.values[graph_.nodes[position].inputs[input]].constant.get();
    if (constant == nullptr || !is_bounded(need)) return;
    need = need.hull({0, 0});
    const auto is_mask = [&](float x) { return is_huge(x) && need.clamp(x) != x; };
    if (std::ranges::none_of(constant->values<float>(), is_mask)) return;
    Tensor softer = *constant;
    for (float& x : softer.values<float>()) x = need.clamp(x);
    result_.softer_constants.emplace(std::pair(position, input), std::move(softer));
  }

  void spread_masks() {
    for (size_t position = 0; position < graph_.nodes.size(); ++position) {
      const Node& node = graph_.nodes[position];
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (!result_.softer_constants.contains({position, i}) && !result_.is_masked[flow_.group[node.inputs[i]]])
          continue;
        // A mask may leave a single score, which then takes all.
        const ValueId output = node.outputs[0];
        if (node.op == Op::kSoftmax && flow_.group[output] == output) clamp_range(output) = {0, 1};
        if (is_bounded(clamp_range(output))) result_.is_masked[flow_.group[output]] = true;
      }
    }
  }

  const Histogram* histogram_of(ValueId id) const { return statistics_.histogram(graph_.values[flow_.group[id]]); }

  // What the samples showed. It includes zero, and is unbounded if unknown.
  Interval range_of(ValueId id) const {
    if (const Tensor* constant = floats_of(graph_, flow_.group[id]))
      return Histogram(constant->values<float>()).range();
    return histogram_of(id) != nullptr ? histogram_of(id)->range() : Interval{};
  }

  const Graph& graph_;
  const Flow& flow_;
  const Statistics& statistics_;
  const std::map<ValueId, Curve>& curves_;
  ClampAnalysis result_;
};

}  // namespace

ClampAnalysis find_clamp_ranges(const Graph& graph, const Flow& flow, const Statistics& statistics,
                                const std::map<ValueId, Curve>& curves, std::span<const Bounds> bounds, int bits) {
  return ClampFinder(graph, flow, statistics, curves).run(bounds, bits);
}

}  // namespace hexane
