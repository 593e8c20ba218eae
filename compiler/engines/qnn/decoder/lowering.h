// Lowers a language model to static graphs, in the ops and widths that QNN has on every chip. The model's graph has
// been smoothed and calibrated. Any node that has no lowering is refused.
#pragma once

#include "compiler/engines/qnn/decoder/positions.h"
#include "compiler/quant/decoder/calibrate_decoder.h"
#include "compiler/transforms/partition.h"
#include "runtime/soc/architecture.h"

namespace hexane::qnn {

// Its nodes' names are tagged with their positions in the model. Inputs and outputs are as index::QnnStep says.
struct ShardedGraph {
  Graph graph;
  std::vector<Partition> shards;
  std::map<ValueId, ValueId> lowered;  // what stands for each value of the model

  std::span<const Node> nodes_of(const Partition& shard) const {
    return std::span(graph.nodes).subspan(shard.nodes.front(), shard.nodes.size());
  }
};

// The position of each layer's first node, and last that of the final norm. The embedding comes before them.
std::vector<size_t> layer_starts(const Graph& model);

// The encoding of the KV cache.
Encoding cache_encoding(const Architecture& architecture);
// Whether 8 bits are too few for an attention's keys. The KV cache then holds each key as two byte planes, in heads of
// twice the size.
bool has_two_key_planes(const Node& attention, const Architecture& architecture);

// `ends` has, for each shard, one past its last layer.
ShardedGraph layers_graph(const Graph& model, const Architecture& architecture, std::span<const int64_t> ends);
// The final norm and the head.
ShardedGraph head_graph(const Graph& model, const Architecture& architecture);

}  // namespace hexane::qnn
