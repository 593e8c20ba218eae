#include "compiler/quant/analysis/pinned.h"

#include <ranges>
#include <set>

#include "compiler/quant/analysis/flow.h"

namespace hexane {

namespace {

bool is_pinned(const Node& node) { return node.is(kPinnedTraits); }

}  // namespace

std::vector<Node> unpinned(std::span<const Node> nodes) {
  std::vector<Node> others;
  std::ranges::remove_copy_if(nodes, std::back_inserter(others), is_pinned);
  return others;
}

std::vector<ValueId> pinned_values(const Graph& graph) {
  std::vector<ValueId> ids;
  for (const Node& node : graph.nodes | std::views::filter(is_pinned))
    ids.insert(ids.end(), node.outputs.begin(), node.outputs.end());
  return ids;
}

std::vector<bool> downstream_of(const Graph& graph, Trait traits) {
  std::vector<bool> depends(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!node.is(traits) && std::ranges::none_of(node.inputs, [&](ValueId id) { return bool{depends[id]}; })) continue;
    for (const ValueId id : node.outputs) depends[id] = true;
  }
  return depends;
}

std::vector<ValueId> deciding_values(const Graph& graph, std::span<const ValueId> results) {
  std::set<ValueId> ids;
  const auto is_float = [&](ValueId id) { return is_activation(graph.values[id]); };
  std::ranges::remove_copy_if(results, std::inserter(ids, ids.end()), is_float);
  const auto is_decided = [&](ValueId id) { return ids.contains(id) && !is_float(id); };
  for (const Node& node : graph.nodes | std::views::reverse) {
    const bool chooses = node.is(Trait::kChooses);
    if (chooses || std::ranges::any_of(node.outputs, is_decided)) ids.insert(node.inputs.begin(), node.inputs.end());
  }
  std::erase_if(ids, is_decided);
  return {ids.begin(), ids.end()};
}

}  // namespace hexane
