// A step of a language model as static graphs, in the ops and widths that QNN has on every chip.
#pragma once

#include "compiler/passes/partition.h"
#include "compiler/quant/static_decoder.h"
#include "runtime/soc/architecture.h"

namespace hexane::qnn {

// Its nodes' names are tagged with their positions in the decoder. Inputs and outputs are as index::QnnStep says.
struct StepGraph {
  Graph graph;
  std::vector<Piece> shards;
};

// 16 bits, for -range to range.
Encoding within_range(float range);

// Of the keys and values.
Encoding cache_encoding(const Architecture& architecture);

// `ends` has, for each shard, one past its last layer.
StepGraph layers_graph(const std::string& method, const Decoder& decoder, const StaticDecoder& weights,
                       const Architecture& architecture, int64_t context, std::span<const int64_t> ends);

// The final norm and the head, for as many rows as the decoder has tokens.
StepGraph head_graph(const Decoder& decoder, const StaticDecoder& weights, const Architecture& architecture);

}  // namespace hexane::qnn
