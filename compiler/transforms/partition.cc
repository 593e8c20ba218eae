#include "compiler/transforms/partition.h"

#include <map>
#include <numeric>
#include <set>

namespace hexane {
namespace {

// Partitions alternate sides, so a node's earliest is that of its latest input, or the next. That gives the fewest.
std::vector<Partition> earliest_partitions(const Graph& graph, const std::vector<bool>& on_npu, bool npu_first) {
  std::vector<size_t> ready_in(graph.values.size());
  std::vector<Partition> partitions;
  const auto side_of = [&](size_t partition) { return (partition % 2 == 0) == npu_first; };
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    size_t partition = 0;
    for (const ValueId id : graph.nodes[position].inputs) partition = std::max(partition, ready_in[id]);
    if (side_of(partition) != on_npu[position]) ++partition;
    for (const ValueId id : graph.nodes[position].outputs) ready_in[id] = partition;
    while (partitions.size() <= partition) partitions.push_back({side_of(partitions.size()), {}});
    partitions[partition].nodes.push_back(position);
  }
  std::erase_if(partitions, [](const Partition& partition) { return partition.nodes.empty(); });
  return partitions;
}

std::vector<Partition> with_short_cpu_partitions(const std::vector<Partition>& partitions) {
  std::vector<Partition> result;
  for (const Partition& partition : partitions) {
    for (size_t i = 0; i < partition.nodes.size(); ++i) {
      if (i == 0 || (!partition.on_npu && i % kMostCpuNodes == 0)) result.push_back({partition.on_npu, {}});
      result.back().nodes.push_back(partition.nodes[i]);
    }
  }
  return result;
}

void find_boundaries(const Graph& graph, std::vector<Partition>& partitions) {
  std::map<ValueId, Partition*> producers;
  std::set<ValueId> exported;
  const auto hand_over = [&](ValueId id) {
    if (producers.contains(id) && exported.insert(id).second) producers[id]->outputs.push_back(id);
  };
  for (Partition& partition : partitions) {
    std::set<ValueId> known;
    for (const size_t position : partition.nodes) {
      for (const ValueId id : graph.nodes[position].inputs) {
        if (!graph.values[id].is_computed() || !known.insert(id).second) continue;
        partition.inputs.push_back(id);
        hand_over(id);
      }
      for (const ValueId id : graph.nodes[position].outputs) {
        known.insert(id);
        producers[id] = &partition;
      }
    }
  }
  std::ranges::for_each(graph.outputs, hand_over);
}

}  // namespace

Partition whole(const Graph& graph) {
  Partition partition{false, std::vector<size_t>(graph.nodes.size()), graph.inputs, graph.outputs};
  std::iota(partition.nodes.begin(), partition.nodes.end(), 0);
  return partition;
}

Partition partition_of(const Graph& graph, std::vector<size_t> nodes) {
  std::vector<Partition> partitions{{true, std::move(nodes)}, whole(graph)};
  const std::set<size_t> chosen(partitions[0].nodes.begin(), partitions[0].nodes.end());
  std::erase_if(partitions[1].nodes, [&](size_t position) { return chosen.contains(position); });
  find_boundaries(graph, partitions);
  return std::move(partitions[0]);
}

std::vector<Partition> partition(const Graph& graph, const std::vector<bool>& on_npu) {
  std::vector<Partition> partitions = earliest_partitions(graph, on_npu, true);
  if (std::vector<Partition> other = earliest_partitions(graph, on_npu, false); other.size() < partitions.size())
    partitions = std::move(other);
  partitions = with_short_cpu_partitions(partitions);
  find_boundaries(graph, partitions);
  std::set<ValueId> constants(graph.outputs.begin(), graph.outputs.end());
  std::erase_if(constants, [&](ValueId id) { return !graph.values[id].constant; });
  if (!constants.empty()) partitions.push_back({false, {}, {}, {constants.begin(), constants.end()}});
  return partitions;
}

}  // namespace hexane
