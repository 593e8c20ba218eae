// A step of a language model as static graphs, in the ops and widths that QNN has on every chip.
#pragma once

#include "compiler/quant/static_decoder.h"
#include "compiler/transforms/partition.h"
#include "runtime/soc/architecture.h"

namespace hexane::qnn {

// Its nodes' names are tagged with their positions in the decoder. Inputs and outputs are as index::QnnStep says.
struct StepGraph {
  Graph graph;
  std::vector<Piece> shards;
  std::map<ValueId, ValueId> lowered;  // what stands for each value of the decoder
};

// 16 bits, for -range to range.
Encoding within_range(float range);

// Of the keys and values.
Encoding cache_encoding(const Architecture& architecture);

// Whether 8 bits are too few for the keys of an Attention node, given by its output. The KV cache then holds each key
// as two byte planes, in heads of twice the size.
bool has_two_key_planes(const StaticDecoder& weights, ValueId attention, const Architecture& architecture);

// `ends` has, for each shard, one past its last layer.
StepGraph layers_graph(const std::string& method, const Decoder& decoder, const StaticDecoder& weights,
                       const Architecture& architecture, int64_t context, std::span<const int64_t> ends);

// The final norm and the head, for as many rows as the decoder has tokens.
StepGraph head_graph(const Decoder& decoder, const StaticDecoder& weights, const Architecture& architecture);

}  // namespace hexane::qnn
