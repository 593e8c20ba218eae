// Applies the op table's decompositions.
#include <ranges>

#include "compiler/transforms/passes.h"
#include "compiler/transforms/rewriter.h"

namespace hexane {
namespace {

bool has_float_data(const Graph& graph, const Node& node) {
  const auto is_float = [&](ValueId id) { return graph.values[id].type == DataType::kFloat32; };
  const auto is_empty = [&](ValueId id) { return graph.values[id].bytes() == 0; };
  return is_float(node.inputs[0]) && !is_empty(node.outputs[0]) &&
         std::ranges::none_of(node.inputs, [&](ValueId id) { return is_float(id) && is_empty(id); });
}

// A decomposition's intermediate values keep 16 bits, since rounding them adds noise that the op itself has not. That
// leaves out its results, what is only rearranged into them, and what is only moved and so shares an encoding.
void keep_16_bits(std::span<const Node> built, const Replacement& results, QuantHints& hints) {
  std::set<ValueId> delivered(results.begin(), results.end());
  for (const Node& node : built | std::views::reverse) {
    const bool is_delivered = delivered.contains(node.outputs[0]);
    if (is_delivered && node.is(Trait::kSelects)) delivered.insert(node.inputs[0]);
    if (!is_delivered && !node.is(Trait::kSelects) && node.op != Op::kPad) hints.keep_16_bits.insert(node.outputs[0]);
  }
}

}  // namespace

void decompose(Graph& graph, const OpPredicate& picks, QuantHints& hints) {
  const auto is_picked = [&](const Node& node) {
    return info(node.op).decompose != nullptr && picks(node.op) &&
           (node.is(Trait::kFused) || has_float_data(graph, node));
  };
  if (std::ranges::none_of(graph.nodes, is_picked)) return;
  const auto rule = [&](const Node& node, Rewriter&, Builder& build) {
    if (!is_picked(node)) return Replacement();
    const size_t first = graph.nodes.size();
    Replacement results = info(node.op).decompose(node, build);
    if (!node.is(Trait::kFused)) keep_16_bits(std::span(graph.nodes).subspan(first), results, hints);
    hints.minimum_ranges.merge(build.minimum_ranges);
    return results;
  };
  Rewriter::sweep(graph, {rule});
}

}  // namespace hexane
