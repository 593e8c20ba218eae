#include "compiler/engines/qnn/groups.h"

#include <functional>
#include <set>
#include <utility>

#include "compiler/ir/union_find.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane::qnn {
namespace {

// The connected components of the members, over the values that link them.
std::vector<Group> connected_groups(const Graph& graph, const std::function<bool(const Node&)>& is_member,
                                    const std::function<bool(ValueId)>& links) {
  UnionFind sets(graph.nodes.size());  // each goes by its last member
  std::vector<size_t> members;
  std::map<ValueId, size_t> writers;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    if (!is_member(graph.nodes[position])) continue;
    members.push_back(position);
    for (const ValueId id : graph.nodes[position].inputs) {
      if (writers.contains(id) && links(id)) sets.unite(writers[id], position);
    }
    for (const ValueId id : graph.nodes[position].outputs) writers[id] = position;
  }
  std::vector<Group> groups(graph.nodes.size());
  for (const size_t position : members) groups[sets.of(position)].push_back(position);
  std::erase_if(groups, [](const Group& group) { return group.empty(); });
  return groups;
}

}  // namespace

std::vector<Group> find_float_groups(const Graph& graph) {
  return connected_groups(
      graph, [](const Node& node) { return !node.quantised && node.stays_float(); }, [](ValueId) { return true; });
}

std::vector<Group> find_pointwise_chains(const Graph& graph) {
  const Flow flow(graph);
  std::set<ValueId> cast;  // a Cast to float is not worth a trip to the NPU by itself
  for (const Node& node : graph.nodes) {
    if (node.op == Op::kCast) cast.insert(node.outputs[0]);
  }
  return connected_groups(
      graph, [](const Node& node) { return node.quantised && node.is(Trait::kPointwise); },
      [&](ValueId id) { return flow.is_inside_chain(id) || (cast.contains(id) && flow.feeds_only_chain[id]); });
}

std::vector<Group> extract_groups(std::vector<Group>& groups, Reasons& reasons, const Graph& graph) {
  std::vector<Group> extracted;
  for (Group& group : std::exchange(groups, {})) {
    const auto first = std::ranges::find_if(group, [&](size_t position) { return reasons.contains(position); });
    if (first == group.end()) {
      groups.push_back(std::move(group));
      continue;
    }
    for (const size_t position : group)
      reasons.emplace(position, formatted("it goes with {}", graph.nodes[*first].description()));
    extracted.push_back(std::move(group));
  }
  return extracted;
}

}  // namespace hexane::qnn
