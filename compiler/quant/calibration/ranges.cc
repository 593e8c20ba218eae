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

// For a node of another width to read. From 8 bits to 16, every step is kept.
Encoding at_width(const Encoding& encoding, int bits) {
  if (encoding.bits == bits || (encoding.bits < 8 && bits == 8)) return {encoding.scales, encoding.zero_point, bits};
  const double ratio = ((1 << bits) - 1.0) / ((1 << encoding.bits) - 1);
  return {
      {static_cast<float>(encoding.scale() / ratio)}, static_cast<int>(std::lround(encoding.zero_point * ratio)), bits};
}

// For each leader, of all the values that share its encoding.
std::vector<Interval> find_rooms(const QuantHints& hints, const Flow& flow) {
  std::vector rooms(flow.leader.size(), Interval{0, 0});
  for (const auto& [id, range] : hints.minimum_ranges) rooms[flow.leader[id]] = rooms[flow.leader[id]].hull(range);
  return rooms;
}

// The leaders that a MatMul of two activations reads.
std::vector<bool> find_multiplied(const Graph& graph, const Flow& flow) {
  std::vector<bool> is_multiplied(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!multiplies_activations(graph, node)) continue;
    for (const ValueId id : node.inputs) is_multiplied[flow.leader[id]] = true;
  }
  return is_multiplied;
}

// Of the roots of chains, as far as they are known and finite.
std::map<ValueId, Interval> root_ranges(const Graph& graph, const Flow& flow, const QuantHints& hints,
                                        const Statistics& statistics) {
  const std::vector<Interval> rooms = find_rooms(hints, flow);
  std::map<ValueId, Interval> ranges;
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const ValueId root = flow.root[id];
    if (root == id || ranges.contains(root)) continue;
    const Value& leader = graph.values[flow.leader[root]];
    Interval range;
    if (leader.qdq) {
      range = range_of(as_unsigned(*leader.qdq));
    } else if (leader.constant) {
      range = Histogram(leader.constant->values<float>()).range();
    } else if (statistics.histograms.contains(leader.name)) {
      range = statistics.histograms.at(leader.name).range().hull(rooms[flow.leader[root]]);
    }
    if (range.is_finite()) ranges[root] = range;
  }
  return ranges;
}

// What the values in chains come to when their roots use up their headroom. A gate that no sample opened is such a one.
std::map<ValueId, Interval> find_chain_reach(const Graph& graph, const Flow& flow, const QuantHints& hints,
                                             const Statistics& statistics) {
  std::map<ValueId, Interval> roots = root_ranges(graph, flow, hints, statistics);
  for (auto& [root, range] : roots) {
    const auto found = statistics.histograms.find(graph.values[flow.leader[root]].name);
    if (found != statistics.histograms.end()) range = with_headroom(range, found->second.extremes().size());
  }
  std::erase_if(roots, [](const auto& entry) { return !entry.second.is_finite(); });
  std::map<ValueId, Interval> reach;
  for (auto& [id, curve] : trace_curves(graph, flow, roots)) {
    std::erase_if(curve, [](float x) { return !std::isfinite(x); });
    if (flow.root[id] != id && !curve.empty()) reach[id] = {std::ranges::min(curve), std::ranges::max(curve)};
  }
  return reach;
}

// The leaders whose extremes are the answer, such as the top class or the score that a Softmax picks.
std::vector<bool> find_results(const Graph& graph, const Flow& flow) {
  std::vector<bool> is_result(graph.values.size());
  for (const ValueId id : graph.outputs) is_result[flow.leader[id]] = true;
  for (const Node& node : graph.nodes | std::views::reverse) {
    const ValueId output = node.outputs[0];
    const bool passes_on = flow.root[output] != output || !moved_inputs(node).empty();
    if (node.is(Trait::kSoftmax | Trait::kArgExtreme) || (passes_on && is_result[flow.leader[output]])) {
      for (const ValueId id : node.inputs) is_result[flow.leader[id]] = true;
    }
  }
  return is_result;
}

// The leaders that a norm reads, or that are terms of such a sum.
std::vector<bool> find_normalised(const Graph& graph, const Flow& flow) {
  std::vector<bool> is_normalised(graph.values.size());
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (node.is(Trait::kRowNorm)) is_normalised[flow.leader[node.inputs[0]]] = true;
    if (node.op != Op::kAdd || !is_normalised[flow.leader[node.outputs[0]]]) continue;
    for (const ValueId id : node.inputs) is_normalised[flow.leader[id]] = true;
  }
  return is_normalised;
}

// Whether all the nodes that read or write the value are kept in float, so that it needs no encoding.
bool is_only_float(const Graph& graph, const Flow& flow, ValueId id) {
  const auto reads_float = [&](size_t position) { return graph.nodes[position].stays_float(); };
  if (!std::ranges::all_of(flow.readers[id], reads_float)) return false;
  const std::optional<size_t> producer = flow.producer[id];
  return producer ? graph.nodes[*producer].stays_float() : !flow.readers[id].empty();
}

// The leaders that a Log, a root or a division depends on, which may rely on their sign.
std::vector<bool> find_sign_keepers(const Graph& graph, const Flow& flow) {
  std::vector<bool> keeps_sign(graph.values.size());
  for (const Node& node : graph.nodes | std::views::reverse) {
    const Op op = node.op;
    if (op == Op::kLog || op == Op::kSqrt || op == Op::kPow || op == Op::kReciprocal || op == Op::kDiv)
      keeps_sign[flow.leader[node.inputs[op == Op::kDiv ? 1 : 0]]] = true;
    if (!keeps_sign[flow.leader[node.outputs[0]]] || graph.macs(node) > 0) continue;
    for (const ValueId id : node.inputs) keeps_sign[flow.leader[id]] = true;
  }
  return keeps_sign;
}

}  // namespace

Encoding as_unsigned(Encoding encoding) {
  if (std::exchange(encoding.is_signed, false)) encoding.zero_point += 1 << (encoding.bits - 1);
  return encoding;
}

std::optional<ValueId> first_to_calibrate(const Graph& graph) {
  const Flow flow(graph);
  const auto is_known = [&](ValueId id) {
    const Value& leader = graph.values[flow.leader[id]];
    return !is_activation(leader) || leader.qdq;
  };
  const auto needs_samples = [&](ValueId id) {
    return !is_known(id) && !is_known(flow.root[flow.leader[id]]) && !is_only_float(graph, flow, id);
  };
  if (const auto found = std::ranges::find_if(graph.inputs, needs_samples); found != graph.inputs.end()) return *found;
  for (const Node& node : graph.nodes) {
    if (const auto found = std::ranges::find_if(node.outputs, needs_samples); found != node.outputs.end())
      return *found;
  }
  return std::nullopt;
}

Ranges::Ranges(Graph& graph, const QuantHints& hints, const Statistics& statistics, HarmlessNoise harmless)
    : graph_(graph),
      hints_(hints),
      statistics_(statistics),
      harmless_(std::move(harmless)),
      flow_(graph),
      bounds_(find_bounds(graph)),
      chain_reach_(find_chain_reach(graph, flow_, hints, statistics)),
      curves_(trace_curves(graph, flow_, root_ranges(graph, flow_, hints, statistics))) {
  const std::vector<bool> holders = find_mask_holders(graph, [&](ValueId id) {
    const auto found = statistics.histograms.find(graph.values[flow_.leader[id]].name);
    return found != statistics.histograms.end() ? found->second.range() : Interval{0, 0};
  });
  for (const int bits : {8, 16}) felt_[bits] = find_felt(graph, flow_, statistics, curves_, bounds_, bits);
  for (auto& [place, constant] : felt_[16].softer_constants) {
    Node& node = graph.nodes[place.first];
    if (flow_.leader[node.outputs[0]] == node.inputs[place.second]) continue;  // it saturates with what it leads
    node.inputs[place.second] = graph.add_constant(node.name + "/mask", std::move(constant));
  }
  flow_ = Flow(graph);
  rooms_ = find_rooms(hints, flow_);
  is_multiplied_ = find_multiplied(graph, flow_);
  is_result_ = find_results(graph, flow_);
  is_normalised_ = find_normalised(graph, flow_);
  keeps_sign_ = find_sign_keepers(graph, flow_);
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const ValueId leader = flow_.leader[id];
    if (is_activation(graph.values[id]) && !is_finite_.contains(leader))
      is_finite_[leader] = stays_finite(leader, leader < holders.size() && holders[leader]);
  }
}

void Ranges::set_harmless(HarmlessNoise harmless) {
  harmless_ = std::move(harmless);
  std::erase_if(choices_, [](const auto& entry) { return entry.first.second == 16; });
}

bool Ranges::is_finite(const Node& node) const {
  return !node.stays_float() &&
         std::ranges::all_of(activations_of(graph_, node), [&](ValueId id) { return is_finite(id); });
}

bool Ranges::stays_finite(ValueId id, bool may_hold_mask) const {
  const Value& leader = graph_.values[id];
  if (leader.qdq) return true;
  if (leader.constant) return Histogram(leader.constant->values<float>()).is_finite_within(felt(id, 16));
  const auto found = statistics_.histograms.find(leader.name);
  if (found == statistics_.histograms.end()) return !is_only_float(graph_, flow_, id);
  return found->second.is_finite_within(felt(id, 16)) &&
         !(may_hold_mask && std::isfinite(Octaves(found->second.within(felt(id, 16))).mask_size()));
}

const Ranges::Choice& Ranges::choice(ValueId id, int bits) const {
  const std::pair key(flow_.leader[id], bits);
  if (!choices_.contains(key))
    within(formatted("value '{}'", graph_.values[key.first].name), [&] { choices_[key] = choose(key.first, bits); });
  return choices_.at(key);
}

Distribution Ranges::distribution(ValueId leader, int bits) const {
  const Value& value = graph_.values[leader];
  const Interval limits = felt(leader, bits);
  if (value.constant) return Histogram(value.constant->values<float>()).within(limits);
  if (const auto found = statistics_.histograms.find(value.name); found != statistics_.histograms.end()) {
    Distribution result = found->second.within(limits);
    result.range = result.range.hull(limits.clamp(rooms_[leader]));
    if (felt_.at(bits).is_masked[leader]) {
      if (std::isfinite(limits.low)) result.range.low = limits.low;
      if (std::isfinite(limits.high)) result.range.high = limits.high;
    }
    return result;
  }
  if (!curves_.contains(leader)) fail("no sample reaches it; give --calib samples of this method's shapes too");
  Curve values = curves_.at(leader);
  std::erase_if(values, [](float x) { return !std::isfinite(x); });  // as a Log is at the zero of every encoding
  return Histogram(values).within(limits);
}

// How far headroom may go.
Interval Ranges::limits(ValueId leader, int bits, Interval seen) const {
  Interval limits = felt(leader, bits).clamp(bounds_[leader].interval.hull({0, 0}));
  if (!keeps_sign_[leader]) return limits;
  if (seen.low == 0) limits.low = 0;
  if (seen.high == 0) limits.high = 0;
  return limits;
}

Encoding Ranges::sampled_encoding(ValueId leader, const Distribution& seen, int bits) const {
  const std::span extremes = statistics_.histograms.at(graph_.values[leader].name).extremes();
  const Interval furthest = limits(leader, bits, seen.range);
  const Distribution likely = extrapolated(seen, extremes, furthest, bits);
  if (bits == 16) {
    // A mask's floor would pass for the value's typical size, and make any headroom seem harmless. An engine may drop
    // the low bits of a product of two activations, so that both their headrooms count.
    const bool is_touchy = felt_.at(bits).is_masked[leader] || is_multiplied_[leader];
    const size_t samples = is_touchy && extremes.size() > 1 ? kEnoughSamples : extremes.size();
    const Interval wanted = samples > 1 && !is_touchy && chain_reach_.contains(leader)
                                ? chain_reach_.at(leader)
                                : with_headroom(likely.range, samples);
    return roomy_encoding(likely, furthest.clamp(wanted), harmless_.of(graph_.values[leader]));
  }

  const Interval room = rooms_[leader];
  if (is_result_[leader] || felt_.at(bits).is_masked[leader] || room.low < room.high) return likely.full_range(bits);
  // A norm scales down the row that holds an outlier, and its error with it.
  return is_normalised_[leader] ? likely.least_relative_error(bits) : likely.least_error(bits);
}

Ranges::Choice Ranges::choose(ValueId leader, int bits) const {
  const Value& value = graph_.values[leader];
  if (value.qdq && value.qdq->scales.size() == 1) return {at_width(as_unsigned(*value.qdq), bits), 0};
  const Distribution seen = distribution(leader, bits);
  const bool is_sampled = !value.constant && statistics_.histograms.contains(value.name);
  const Encoding encoding = is_sampled ? sampled_encoding(leader, seen, bits) : seen.full_range(bits);
  return {encoding, seen.relative_noise(encoding)};
}

}  // namespace hexane
