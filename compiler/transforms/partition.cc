#include "compiler/transforms/partition.h"

#include <map>
#include <numeric>
#include <set>

namespace hexane {
namespace {

// Partitions alternate sides, so a node's earliest is that of its latest input, or the next. That gives the fewest.
std::vector<Partition> earliest_pieces(const Graph& graph, const std::vector<bool>& on_npu, bool npu_first) {
  std::vector<size_t> ready_in(graph.values.size());
  std::vector<Partition> pieces;
  const auto side_of = [&](size_t piece) { return (piece % 2 == 0) == npu_first; };
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    size_t piece = 0;
    for (const ValueId id : graph.nodes[position].inputs) piece = std::max(piece, ready_in[id]);
    if (side_of(piece) != on_npu[position]) ++piece;
    for (const ValueId id : graph.nodes[position].outputs) ready_in[id] = piece;
    while (pieces.size() <= piece) pieces.push_back({side_of(pieces.size()), {}});
    pieces[piece].nodes.push_back(position);
  }
  std::erase_if(pieces, [](const Partition& piece) { return piece.nodes.empty(); });
  return pieces;
}

std::vector<Partition> with_short_cpu_pieces(const std::vector<Partition>& pieces) {
  std::vector<Partition> result;
  for (const Partition& piece : pieces) {
    for (size_t i = 0; i < piece.nodes.size(); ++i) {
      if (i == 0 || (!piece.on_npu && i % kMostCpuNodes == 0)) result.push_back({piece.on_npu, {}});
      result.back().nodes.push_back(piece.nodes[i]);
    }
  }
  return result;
}

void find_boundaries(const Graph& graph, std::vector<Partition>& pieces) {
  std::map<ValueId, Partition*> producers;
  std::set<ValueId> exported;
  const auto hand_over = [&](ValueId id) {
    if (producers.contains(id) && exported.insert(id).second) producers[id]->outputs.push_back(id);
  };
  for (Partition& piece : pieces) {
    std::set<ValueId> known;
    for (const size_t position : piece.nodes) {
      for (const ValueId id : graph.nodes[position].inputs) {
        if (!graph.values[id].is_computed() || !known.insert(id).second) continue;
        piece.inputs.push_back(id);
        hand_over(id);
      }
      for (const ValueId id : graph.nodes[position].outputs) {
        known.insert(id);
        producers[id] = &piece;
      }
    }
  }
  std::ranges::for_each(graph.outputs, hand_over);
}

}  // namespace

Partition whole(const Graph& graph) {
  Partition piece{false, std::vector<size_t>(graph.nodes.size()), graph.inputs, graph.outputs};
  std::iota(piece.nodes.begin(), piece.nodes.end(), 0);
  return piece;
}

Partition partition_of(const Graph& graph, std::vector<size_t> nodes) {
  std::vector<Partition> pieces{{true, std::move(nodes)}, whole(graph)};
  const std::set<size_t> chosen(pieces[0].nodes.begin(), pieces[0].nodes.end());
  std::erase_if(pieces[1].nodes, [&](size_t position) { return chosen.contains(position); });
  find_boundaries(graph, pieces);
  return std::move(pieces[0]);
}

std::vector<Partition> partition(const Graph& graph, const std::vector<bool>& on_npu) {
  std::vector<Partition> pieces = earliest_pieces(graph, on_npu, true);
  if (std::vector<Partition> other = earliest_pieces(graph, on_npu, false); other.size() < pieces.size())
    pieces = std::move(other);
  pieces = with_short_cpu_pieces(pieces);
  find_boundaries(graph, pieces);
  return pieces;
}

}  // namespace hexane
