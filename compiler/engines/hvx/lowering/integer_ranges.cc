#include "compiler/engines/hvx/lowering/integer_ranges.h"

#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane::hvx {
namespace {

IntegerRange range_of_type(DataType type) {
  if (type == DataType::kBool) return {0, 1};
  if (info(type).kind == 'f') return {};
  const double count = std::ldexp(1, 8 * static_cast<int>(info(type).size));
  return info(type).kind == 'u' ? IntegerRange{0, count - 1} : IntegerRange{-count / 2, count / 2 - 1};
}

IntegerRange spanning(std::initializer_list<double> numbers) { return {std::min(numbers), std::max(numbers)}; }
IntegerRange hull_of(IntegerRange a, IntegerRange b) { return spanning({a.low, a.high, b.low, b.high}); }

IntegerRange binary_range(const Node& node, IntegerRange a, IntegerRange b) {
  switch (node.op) {
    case Op::kAdd:
      return {a.low + b.low, a.high + b.high};
    case Op::kSub:
      return {a.low - b.high, a.high - b.low};
    case Op::kMul:
      return spanning({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
    case Op::kDiv:
      return b.low > 0 ? spanning({0, std::trunc(a.low / b.low), std::trunc(a.high / b.low)})
                       : IntegerRange{-a.reach(), a.reach()};
    case Op::kMod: {
      const IntegerRange signs = node.attributes.integer("fmod", 0) != 0 ? a : b;
      const double most = std::max(b.reach() - 1, 0.0);
      return {signs.low < 0 ? -most : 0, signs.high > 0 ? most : 0};
    }
    case Op::kMax:
      return {std::max(a.low, b.low), std::max(a.high, b.high)};
    default:
      return {std::min(a.low, b.low), std::min(a.high, b.high)};
  }
}

// As if the node's type had no limits.
IntegerRange unwrapped_range(const Graph& graph, const Node& node, std::span<const IntegerRange> ranges) {
  const auto input = [&](size_t position) {
    return node.input(position) ? ranges[*node.input(position)] : IntegerRange{};
  };
  const IntegerRange first = input(0);
  if (node.is_any({Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kMod, Op::kMax, Op::kMin})) {
    IntegerRange result = ranges[node.inputs[0]];
    for (const ValueId id : std::span(node.inputs).subspan(1)) result = binary_range(node, result, ranges[id]);
    return result;
  }
  if (node.op == Op::kCast) return first;
  if (node.op == Op::kNeg) return {-first.high, -first.low};
  if (node.op == Op::kAbs) return {0, first.reach()};
  if (node.op == Op::kClip) {
    const IntegerRange floor = node.input(1) ? input(1) : IntegerRange{-INFINITY, -INFINITY};
    const IntegerRange ceiling = node.input(2) ? input(2) : IntegerRange{INFINITY, INFINITY};
    return {std::min(std::max(first.low, floor.low), ceiling.low),
            std::min(std::max(first.high, floor.high), ceiling.high)};
  }
  const auto summed = [&](size_t position) {
    const auto count = static_cast<double>(element_count(graph.values[node.inputs[position]].shape));
    return spanning({0, ranges[node.inputs[position]].low * count, ranges[node.inputs[position]].high * count});
  };
  if (node.op == Op::kCumSum) return summed(0);
  if (node.is_any({Op::kScatterElements, Op::kScatterND})) {
    const std::string reduction = node.attributes.text("reduction", "none");
    if (reduction == "add") return {first.low + summed(2).low, first.high + summed(2).high};
    return reduction == "mul" ? IntegerRange{} : hull_of(first, input(2));
  }
  const std::span moved = moved_inputs(node);
  if (moved.empty() || node.is_any({Op::kPad, Op::kResize})) return {};
  IntegerRange result = ranges[moved[0]];
  for (const ValueId id : moved) result = hull_of(result, ranges[id]);
  return result;
}

}  // namespace

std::vector<IntegerRange> find_integer_ranges(const Graph& graph) {
  std::vector<IntegerRange> ranges;
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    IntegerRange& range = ranges.emplace_back(range_of_type(graph.values[id].type));
    if (!is_index_type(graph.values[id].type)) continue;
    if (const std::optional<Shape> numbers = integers_of(graph, id); numbers && !numbers->empty())
      range = {static_cast<double>(std::ranges::min(*numbers)), static_cast<double>(std::ranges::max(*numbers))};
  }
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) {
      if (!is_index_type(graph.values[id].type)) continue;
      const std::optional<int64_t> choices = choice_count(graph, node, id);
      const IntegerRange range =
          choices ? IntegerRange{0, static_cast<double>(*choices - 1)} : unwrapped_range(graph, node, ranges);
      if (range.low >= ranges[id].low && range.high <= ranges[id].high) ranges[id] = range;
    }
  }
  return ranges;
}

}  // namespace hexane::hvx
