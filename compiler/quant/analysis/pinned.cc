#include "compiler/quant/analysis/pinned.h"

#include <ranges>
#include <set>

#include "compiler/import/onnx/onnx.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane {

bool draws_at_random(const Node& node) {
  if (node.type() == "Dropout") return true;  // one that is not training has been removed
  return std::ranges::any_of(op_types_in(node), [](const std::string& type) {
    return type.starts_with("Random") || type == "Bernoulli" || type == "Multinomial";
  });
}

bool is_pinned(const Node& node) {
  static const std::set<std::string> choosing = {"ArgMax", "ArgMin", "Hardmax", "NonMaxSuppression", "TopK"};
  return draws_at_random(node) ||
         std::ranges::any_of(op_types_in(node), [](const std::string& type) { return choosing.contains(type); });
}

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

std::vector<bool> downstream_of(const Graph& graph, bool (*is_source)(const Node&)) {
  std::vector<bool> depends(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!is_source(node) && std::ranges::none_of(node.inputs, [&](ValueId id) { return bool{depends[id]}; })) continue;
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
    const bool chooses = is_pinned(node) && !node.type().starts_with("Random");
    if (chooses || std::ranges::any_of(node.outputs, is_decided)) ids.insert(node.inputs.begin(), node.inputs.end());
  }
  std::erase_if(ids, is_decided);
  return {ids.begin(), ids.end()};
}

}  // namespace hexane
