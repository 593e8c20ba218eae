#include "compiler/engines/qnn/fp16.h"

#include <ranges>
#include <set>

#include "compiler/engines/qnn/values.h"
#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane::qnn {
namespace {

constexpr float kLeastNormalFp16 = 0x1p-14F;
constexpr float kLeastUsable = 0x1p-18F;  // a subnormal with 7 bits left
// Other inputs may be larger than the examples.
constexpr float kLargestSeen = kLargestFp16 / 2;

// The range of some values, with zero but without NaNs.
struct ObservedRange {
  float low = 0;
  float high = 0;
  float least = INFINITY;   // the smallest magnitude other than zero
  bool underflows = false;  // that is too small for FP16, and some node depends on it

  explicit ObservedRange(std::span<const float> values = {}) { add(values); }

  void add(std::span<const float> values) {
    for (const float x : values) {
      low = std::min(low, x);
      high = std::max(high, x);
      if (x != 0) least = std::min(least, std::abs(x));
    }
  }
  // A mask that saturates still masks.
  float peak(bool only_masks) const { return only_masks ? high : std::max(high, -low); }
};

std::vector<ValueId> activations_at(const Graph& graph, const std::vector<size_t>& positions) {
  std::set<ValueId> ids;
  for (const size_t position : positions) {
    for (const ValueId id : activations_of(graph, graph.nodes[position])) ids.insert(id);
  }
  return {ids.begin(), ids.end()};
}

// For each value, whether it is only added to others, or moved, on its way into a Softmax.
std::vector<bool> find_softmax_operands(const Graph& graph) {
  std::vector<bool> operands(graph.values.size(), true);
  for (const ValueId id : graph.outputs) operands[id] = false;
  for (const Node& node : graph.nodes | std::views::reverse) {
    const bool passes_on = (node.op == Op::kAdd || !moved_inputs(node).empty()) &&
                           std::ranges::all_of(node.outputs, [&](ValueId id) { return operands[id]; });
    if (passes_on || node.op == Op::kSoftmax) continue;
    for (const ValueId id : node.inputs) operands[id] = false;
  }
  return operands;
}

using ObservedRanges = std::map<ValueId, ObservedRange>;

// An epsilon says how small a value can be, even if the examples have no silence in them.
void lower_to_floor(const Graph& graph, const Node& node, ObservedRanges& seen) {
  if (!seen.contains(node.outputs[0])) return;
  float& least = seen[node.outputs[0]].least;
  const Op op = node.op;
  if (const auto bounds = clip_bounds(graph, node); bounds && bounds->first > 0) least = std::min(least, bounds->first);
  for (const ValueId id : node.inputs) {
    const float constant = scalar_of(graph, id).value_or(0);
    if ((op == Op::kAdd || op == Op::kMax) && constant > 0) least = std::min(least, constant);
    if ((node.is(Trait::kSelects) || op == Op::kSqrt) && seen.contains(id)) least = std::min(least, seen[id].least);
  }
}

// A tiny value matters to a logarithm or as a divisor, and so do the magnitudes that it is made of.
void mark_underflows(const Node& node, ObservedRanges& seen) {
  const auto consider = [&](ValueId id) {
    if (seen.contains(id) && seen[id].least < kLeastUsable) seen[id].underflows = true;
  };
  if (node.op == Op::kLog || node.op == Op::kReciprocal) consider(node.inputs[0]);
  if (node.op == Op::kDiv) consider(node.inputs[1]);
  if (!seen.contains(node.outputs[0]) || !seen[node.outputs[0]].underflows) return;
  for (const ValueId id : node.inputs) {
    if (seen.contains(id) && seen[id].low == 0) consider(id);
  }
}

std::optional<std::string> fp16_objection(const Graph& graph, const Node& node, const ObservedRanges& seen,
                                          const std::vector<bool>& masks) {
  for (const ValueId id : activations_of(graph, node)) {
    const std::string& name = graph.values[id].name;
    const ObservedRange& range = seen.at(id);
    const float peak = range.peak(masks[id]);
    if (peak > kLargestSeen) return formatted("'{}' reaches {:.3g}, too much for FP16", name, peak);
    if (range.underflows || (peak > 0 && range.peak(false) < kLeastNormalFp16))
      return formatted("'{}' can be {:.3g}, too little for FP16", name, range.least);
  }
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Tensor* constant = floats_of(graph, node.inputs[i]);
    if (constant == nullptr || node.role(i) == InputRole::kParameter) continue;
    const float peak = ObservedRange(constant->values<float>()).peak(masks[node.outputs[0]]);
    if (peak > kLargestFp16) return formatted("its constant of {:.3g} is too much for FP16", peak);
  }
  return std::nullopt;
}

bool any_overflows(const Examples& examples, const std::vector<ValueId>& values, const std::vector<bool>& masks) try {
  bool found = false;
  examples.observe(values, [&](std::span<const TensorView> views) {
    for (size_t i = 0; i < values.size() && !found; ++i)
      found = ObservedRange(views[i].values<float>()).peak(masks[values[i]]) > kLargestFp16;
    return !found;
  });
  return found;
} catch (const std::exception&) {
  return false;  // the model itself refuses such inputs
}

// About the most that the first example can be multiplied by before one of these values overflows, if any ever does.
std::optional<float> safe_factor(const Examples& examples, const std::vector<ValueId>& values,
                                 const std::vector<bool>& masks) {
  const auto overflows = [&](float octaves) {
    return any_overflows(examples.first_scaled(std::exp2(octaves)), values, masks);
  };
  Interval octaves{0, 32};
  if (values.empty() || !overflows(octaves.high)) return std::nullopt;
  while (octaves.high - octaves.low > 1) {
    const float middle = (octaves.low + octaves.high) / 2;
    (overflows(middle) ? octaves.high : octaves.low) = middle;
  }
  return std::exp2(octaves.low);
}

}  // namespace

Reasons unfit_for_fp16(const Examples& examples, const std::vector<size_t>& positions) {
  Reasons reasons;
  if (positions.empty()) return reasons;
  const Graph& graph = examples.graph();
  const std::vector<ValueId> wanted = activations_at(graph, positions);
  ObservedRanges seen;
  examples.observe(wanted, [&](std::span<const TensorView> views) {
    for (size_t i = 0; i < wanted.size(); ++i) seen[wanted[i]].add(views[i].values<float>());
    return true;
  });
  for (const size_t position : positions) lower_to_floor(graph, graph.nodes[position], seen);
  for (const size_t position : positions | std::views::reverse) mark_underflows(graph.nodes[position], seen);
  const std::vector<bool> masks = find_softmax_operands(graph);
  for (const size_t position : positions) {
    if (const auto reason = fp16_objection(graph, graph.nodes[position], seen, masks)) reasons[position] = *reason;
  }
  return reasons;
}

bool exceeds_fp16(const Graph& graph, const Node& node) {
  return std::ranges::any_of(activations_of(graph, node), [&](ValueId id) {
    const std::optional<Encoding>& encoding = graph.values[id].encoding;
    if (!encoding) return false;
    const float peak = interval_of(*encoding).peak();
    return peak > kLargestFp16 || peak < kLeastNormalFp16;
  });
}

std::map<ValueId, Interval> fp16_input_limits(const Examples& examples, const std::vector<size_t>& positions) {
  const Graph& graph = examples.graph();
  const std::vector<bool> masks = find_softmax_operands(graph);
  const std::optional<float> factor = safe_factor(examples, activations_at(graph, positions), masks);
  std::map<ValueId, Interval> limits;
  for (size_t example = 0; factor && example < examples.size(); ++example) {
    for (size_t i = 0; const Tensor& input : examples.inputs(example)) {
      const ValueId id = graph.inputs[i++];
      if (input.type() != DataType::kFloat32) continue;
      const float peak = ObservedRange(input.values<float>()).peak(masks[id]);
      const float limit = example > 0 ? std::max(limits[id].high, peak) : peak > 0 ? peak * *factor : kLargestFp16;
      limits[id] = {masks[id] ? -INFINITY : -limit, limit};
    }
  }
  return limits;
}

}  // namespace hexane::qnn
