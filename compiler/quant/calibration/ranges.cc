#include "compiler/quant/calibration/ranges.h"

#include <ranges>
#include <utility>

#include "compiler/quant/calibration/headroom.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

Interval range_of(const Encoding& encoding) {
  const float low = static_cast<float>(-encoding.zero_point) * encoding.scale();
  return {low, low + static_cast<float>((1 << encoding.bits) - 1) * encoding.scale()};
}

// The encoding in which a node of another width reads the value. From 8 bits to 16, every step is kept.
Encoding at_width(const Encoding& encoding, int bits) {
  if (encoding.bits == bits || (encoding.bits < 8 && bits == 8)) return {encoding.scales, encoding.zero_point, bits};
  const double ratio = ((1 << bits) - 1.0) / ((1 << encoding.bits) - 1);
  return {
      {static_cast<float>(encoding.scale() / ratio)}, static_cast<int>(std::lround(encoding.zero_point * ratio)), bits};
}

// Whether all the nodes that read or write the value are kept in float, so that it needs no encoding.
bool is_only_float(const Flow& flow, ValueId id) {
  if (!std::ranges::all_of(flow.readers(id), &Node::stays_float)) return false;
  return flow.producer(id) != nullptr ? flow.producer(id)->stays_float() : !flow.readers(id).empty();
}

bool has_mask(const Distribution& distribution) {
  return std::isfinite(
      mask_threshold(map_to_vector(distribution.bins, [](const auto& bin) { return static_cast<float>(bin.value); })));
}

// The same steps, stored without a sign.
Encoding as_unsigned(Encoding encoding) {
  if (std::exchange(encoding.is_signed, false)) encoding.zero_point += 1 << (encoding.bits - 1);
  return encoding;
}

}  // namespace

std::optional<ValueId> first_to_calibrate(const Graph& graph) {
  const Flow flow(graph);
  const auto is_known = [&](ValueId id) {
    const Value& value = graph.values[flow.group[id]];
    return !is_activation(value) || value.qdq;
  };
  const auto needs_samples = [&](ValueId id) {
    return !is_known(id) && !is_known(flow.root[flow.group[id]]) && !is_only_float(flow, id);
  };
  const std::vector<ValueId> ids = computed_values(graph);
  const auto found = std::ranges::find_if(ids, needs_samples);
  return found != ids.end() ? std::optional(*found) : std::nullopt;
}

Ranges::Ranges(Graph& graph, const QuantHints& hints, const Statistics& statistics, HarmlessNoise harmless)
    : graph_(graph),
      hints_(hints),
      statistics_(statistics),
      harmless_(std::move(harmless)),
      flow_(graph),
      bounds_(find_bounds(graph)),
      uses_(find_uses()) {
  chain_reach_ = find_chain_reach();  // first, so that its curves are freed before the next are traced
  curves_ = trace_curves(graph, flow_, root_ranges());
  const std::vector<bool> holders =
      find_mask_holders(graph, [&](ValueId id) { return statistics.range(graph.values[flow_.group[id]]); });
  for (const int bits : {8, 16}) clamps_[bits] = find_clamp_ranges(graph, flow_, statistics, curves_, bounds_, bits);
  for (auto& [place, constant] : clamps_[16].softer_constants) {
    Node& node = graph.nodes[place.first];
    if (flow_.group[node.outputs[0]] == node.inputs[place.second]) continue;  // it saturates with the rest of its group
    node.inputs[place.second] = graph.add_constant(node.name + "/mask", std::move(constant));
  }
  flow_ = Flow(graph);
  uses_ = find_uses();
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const ValueId group = flow_.group[id];
    if (is_activation(graph.values[id]) && !is_finite_.contains(group))
      is_finite_[group] = stays_finite(group, group < holders.size() && holders[group]);
  }
}

std::vector<Ranges::Uses> Ranges::find_uses() const {
  std::vector<Uses> all(graph_.values.size());
  const auto uses = [&](ValueId id) -> Uses& { return all[flow_.group[id]]; };
  for (const auto& [id, range] : hints_.minimum_ranges) uses(id).minimum_range = uses(id).minimum_range.hull(range);
  for (const ValueId id : graph_.outputs) uses(id).is_result = true;
  for (const Node& node : graph_.nodes | std::views::reverse) {
    if (node.is(Trait::kRowNorm)) uses(node.inputs[0]).is_normalised = true;
    if (node.is_any({Op::kLog, Op::kSqrt, Op::kPow, Op::kReciprocal, Op::kDiv}))
      uses(node.inputs[node.op == Op::kDiv ? 1 : 0]).keeps_sign = true;
    const Uses output = uses(node.outputs[0]);
    const bool passes_on = flow_.root[node.outputs[0]] != node.outputs[0] || !moved_inputs(node).empty();
    const bool keeps_sign = output.keeps_sign && graph_.macs(node) == 0;
    for (const ValueId id : node.inputs) {
      uses(id).is_multiplied |= multiplies_activations(graph_, node);
      uses(id).is_result |=
          node.is(Trait::kSoftmax | Trait::kArgExtreme) || node.op == Op::kTopK || (passes_on && output.is_result);
      uses(id).is_normalised |= node.op == Op::kAdd && output.is_normalised;
      uses(id).keeps_sign |= keeps_sign;
    }
  }
  return all;
}

// The ranges of the roots of chains, as far as they are known and finite.
std::map<ValueId, Interval> Ranges::root_ranges() const {
  std::map<ValueId, Interval> ranges;
  for (ValueId id = 0; id < graph_.values.size(); ++id) {
    const ValueId root = flow_.root[id];
    if (root == id || ranges.contains(root)) continue;
    const Value& value = graph_.values[flow_.group[root]];
    Interval range;
    if (value.qdq) {
      range = range_of(as_unsigned(*value.qdq));
    } else if (value.constant) {
      range = Histogram(value.constant->values<float>()).range();
    } else if (const Histogram* histogram = statistics_.histogram(value)) {
      range = histogram->range().hull(uses_[flow_.group[root]].minimum_range);
    }
    if (range.is_finite()) ranges[root] = range;
  }
  return ranges;
}

// This gives a range even to a gate that no sample opened.
std::map<ValueId, Interval> Ranges::find_chain_reach() const {
  std::map<ValueId, Interval> roots = root_ranges();
  for (auto& [root, range] : roots) {
    if (const Histogram* histogram = statistics_.histogram(graph_.values[flow_.group[root]]))
      range = with_headroom(range, histogram->extremes().size());
  }
  std::erase_if(roots, [](const auto& entry) { return !entry.second.is_finite(); });
  std::map<ValueId, Interval> reach;
  for (auto& [id, curve] : trace_curves(graph_, flow_, roots)) {
    std::erase_if(curve, [](float x) { return !std::isfinite(x); });
    if (flow_.root[id] != id && !curve.empty()) reach[id] = {std::ranges::min(curve), std::ranges::max(curve)};
  }
  return reach;
}

void Ranges::set_harmless(HarmlessNoise harmless) {
  harmless_ = std::move(harmless);
  std::erase_if(choices_, [](const auto& entry) { return entry.first.second == 16; });
}

bool Ranges::is_finite(const Node& node) const {
  return !node.stays_float() &&
         std::ranges::all_of(activations_of(graph_, node), [&](ValueId id) { return is_finite(id); });
}

bool Ranges::stays_finite(ValueId group, bool may_hold_mask) const {
  const Value& value = graph_.values[group];
  const Interval limits = clamp_range(group, 16);
  if (value.qdq) return true;
  if (value.constant) return Histogram(value.constant->values<float>()).is_finite_within(limits);
  const Histogram* histogram = statistics_.histogram(value);
  if (histogram == nullptr) return !is_only_float(flow_, group);
  return histogram->is_finite_within(limits) && !(may_hold_mask && has_mask(histogram->within(limits)));
}

const Ranges::Choice& Ranges::choice(ValueId id, int bits) const {
  const std::pair key(flow_.group[id], bits);
  if (!choices_.contains(key))
    within(formatted("value '{}'", graph_.values[key.first].name), [&] { choices_[key] = choose(key.first, bits); });
  return choices_.at(key);
}

Distribution Ranges::distribution(ValueId group, int bits) const {
  const Value& value = graph_.values[group];
  const Interval limits = clamp_range(group, bits);
  if (value.constant) return Histogram(value.constant->values<float>()).within(limits);
  if (const Histogram* histogram = statistics_.histogram(value)) {
    Distribution result = histogram->within(limits);
    result.range = result.range.hull(limits.clamp(uses_[group].minimum_range));
    if (clamps_.at(bits).is_masked[group]) {
      if (std::isfinite(limits.low)) result.range.low = limits.low;
      if (std::isfinite(limits.high)) result.range.high = limits.high;
    }
    return result;
  }
  if (!curves_.contains(group)) fail("no sample reaches it; give --calib samples of this method's shapes too");
  Curve values = curves_.at(group);
  std::erase_if(values, [](float x) { return !std::isfinite(x); });  // as a Log is at the zero of every encoding
  return Histogram(values).within(limits);
}

// How far headroom may go.
Interval Ranges::limits(ValueId group, int bits, Interval seen) const {
  Interval limits = clamp_range(group, bits).clamp(bounds_[group].interval.hull({0, 0}));
  if (!uses_[group].keeps_sign) return limits;
  if (seen.low == 0) limits.low = 0;
  if (seen.high == 0) limits.high = 0;
  return limits;
}

Encoding Ranges::sampled_encoding(ValueId group, const Distribution& seen, int bits) const {
  const std::span extremes = statistics_.histograms.at(graph_.values[group].name).extremes();
  const Interval furthest = limits(group, bits, seen.range);
  const Distribution likely = extrapolated(seen, extremes, furthest, bits);
  if (bits == 16) {
    // A mask's floor would pass for the value's typical size, and make any headroom seem harmless. An engine may drop
    // the low bits of a product of two activations, so that both their headrooms count.
    const bool is_sensitive = clamps_.at(bits).is_masked[group] || uses_[group].is_multiplied;
    const size_t samples = is_sensitive && extremes.size() > 1 ? kEnoughSamples : extremes.size();
    const Interval wanted = samples > 1 && !is_sensitive && chain_reach_.contains(group)
                                ? chain_reach_.at(group)
                                : with_headroom(likely.range, samples);
    return encoding_with_headroom(likely, furthest.clamp(wanted), harmless_.of(graph_.values[group]));
  }

  const Uses& uses = uses_[group];
  const bool has_minimum = uses.minimum_range.low < uses.minimum_range.high;
  if (hints_.keeps_peaks || uses.is_result || clamps_.at(bits).is_masked[group] || has_minimum)
    return likely.full_range(bits);
  // A norm scales down the row that holds an outlier, and its error with it.
  return uses.is_normalised ? likely.least_relative_error(bits) : likely.least_error(bits);
}

Ranges::Choice Ranges::choose(ValueId group, int bits) const {
  const Value& value = graph_.values[group];
  if (value.qdq && value.qdq->scales.size() == 1) return {at_width(as_unsigned(*value.qdq), bits), 0};
  const Distribution seen = distribution(group, bits);
  const bool is_sampled = !value.constant && statistics_.histograms.contains(value.name);
  const Encoding encoding = is_sampled ? sampled_encoding(group, seen, bits) : seen.full_range(bits);
  return {encoding, seen.relative_noise(encoding)};
}

}  // namespace hexane
