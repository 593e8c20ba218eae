// Interval analysis of integers, since QNN holds each in 32 bits and passes some through floats.
#include "compiler/engines/qnn/limits.h"
#include "compiler/quant/analysis/flow.h"
#include "runtime/package/ranges.h"

namespace hexane::qnn {
namespace {

constexpr ValueRange kInt32Range{INT32_MIN, INT32_MAX};
constexpr ValueRange kWholeInFp16{-2048, 2048};

bool is_integer(const Value& value) { return info(value.type).kind == 'i' || info(value.type).kind == 'u'; }

// A value's range by its type, its encoding or its constant.
ValueRange declared_range(const Value& value) {
  const TypeInfo& type = info(value.type);
  if (type.kind == 'b') return {0, 1};
  if (type.kind == 'f') {
    if (!value.encoding) return {-INFINITY, INFINITY};
    const Encoding& encoding = *value.encoding;
    return {-encoding.zero_point * double{encoding.scale()},
            (std::ldexp(1, encoding.bits) - 1 - encoding.zero_point) * encoding.scale()};
  }
  if (value.constant) return extent_of(*value.constant).finite.hull({0, 0});
  const double count = std::ldexp(1, 8 * static_cast<int>(type.size));
  return type.kind == 'u' ? ValueRange{0, count - 1} : ValueRange{-count / 2, count / 2 - 1};
}

// The inputs that hold a node's data, rather than sizes or axes.
std::vector<ValueId> data_inputs(const Node& node) {
  if (node.op == Op::kPad && node.input(2)) return {node.inputs[0], *node.input(2)};
  if (const std::span moved = moved_inputs(node); !moved.empty()) return {moved.begin(), moved.end()};
  return node.is(Trait::kPointwise) || node.inputs.empty() ? node.inputs : std::vector{node.inputs[0]};
}

// Whether each element of the output is one of the data's, or zero.
bool only_picks(const Node& node) {
  return !moved_inputs(node).empty() || node.is_any({Op::kClip, Op::kMax, Op::kMin, Op::kTopK});
}

using RangeOf = std::function<ValueRange(ValueId)>;

// The range of a node's output. None for the ops that QNN is not known to compute exactly.
std::optional<ValueRange> infer_range(const Graph& graph, const RangeOf& range_of, const Node& node, ValueId output) {
  if (choice_count(graph, node, output)) return ValueRange{0, kMaxElements};
  if (node.inputs.empty()) return std::nullopt;
  const Op op = node.op;
  const ValueRange a = range_of(node.inputs.front());
  const ValueRange b = range_of(node.inputs.back());
  if (op == Op::kCast) return a;
  if (op == Op::kQuantizeLinear) return declared_range(graph.values[output]);
  if (only_picks(node)) {
    ValueRange all{0, 0};
    for (const ValueId id : data_inputs(node)) all = all.hull(range_of(id));
    return all;
  }
  if (op == Op::kAdd) return ValueRange{a.low + b.low, a.high + b.high};
  if (op == Op::kSub) return ValueRange{a.low - b.high, a.high - b.low};
  if (op == Op::kAbs || op == Op::kDiv) return a.hull({-a.high, -a.low});
  if (op != Op::kMul) return std::nullopt;
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return ValueRange{low, high};
}

std::optional<std::string> check_integer_output(const Graph& graph, const RangeOf& range_of, const Node& node,
                                                ValueId output) {
  const Value& value = graph.values[output];
  const std::optional<ValueRange> range = infer_range(graph, range_of, node, output);
  if (!range) return "QNN does not compute it exactly for integers";
  const bool is_cast = node.op == Op::kCast;
  if (is_cast && info(graph.values[node.inputs[0]].type).kind == 'f' && !range->is_within(kWholeInFp16))
    return "QNN may convert through FP16, which rounds integers over 2048";
  // Arithmetic that overflows an int32 has no right answer to keep.
  if ((is_cast || value.type != DataType::kInt32) && info(value.type).size <= 4 &&
      !range->is_within(declared_range(value)))
    return formatted("its result may not fit {}, and QNN does not wrap it as ONNX does", info(value.type).name);
  return std::nullopt;
}

std::optional<std::string> check_integers(const Graph& graph, const RangeOf& range_of, const Node& node) {
  std::vector<ValueId> ids = data_inputs(node);
  std::ranges::copy_if(node.inputs, std::back_inserter(ids), [&](ValueId id) { return !graph.values[id].constant; });
  ids.insert(ids.end(), node.outputs.begin(), node.outputs.end());
  for (const ValueId id : ids) {
    const Value& value = graph.values[id];
    if (is_integer(value) && !range_of(id).is_within(kInt32Range))
      return formatted("QNN has only 32 bits for the {} '{}'; an int32 would do", info(value.type).name, value.name);
  }
  for (const ValueId id : node.outputs) {
    if (!is_integer(graph.values[id])) continue;
    if (auto reason = check_integer_output(graph, range_of, node, id)) return reason;
  }
  return std::nullopt;
}

}  // namespace

Reasons inexact_integer_nodes(const Graph& graph) {
  std::map<ValueId, ValueRange> inferred;
  const RangeOf range_of = [&](ValueId id) {
    return inferred.contains(id) ? inferred.at(id) : declared_range(graph.values[id]);
  };
  Reasons reasons;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    const Node& node = graph.nodes[position];
    for (const ValueId id : node.outputs) {
      const auto range = is_integer(graph.values[id]) ? infer_range(graph, range_of, node, id) : std::nullopt;
      if (range && range->is_within(range_of(id))) inferred[id] = *range;
    }
    if (const auto reason = check_integers(graph, range_of, node)) reasons[position] = *reason;
  }
  return reasons;
}

}  // namespace hexane::qnn
