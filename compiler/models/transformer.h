// The one transformer of which every family is a configuration, as an ordinary graph: from token ids to the logits
// after each. Its weights are read on demand, and each layer's KV cache or recurrent state is a state value.
#pragma once

#include "compiler/ir/graph.h"
#include "compiler/models/checkpoint.h"

namespace hexane {

// For one token at a time, of a text of up to `context`.
Graph transformer_graph(const Checkpoint& checkpoint, int64_t context);

// The same graph for so many tokens at a time. Every activation has them along its second axis.
Graph with_tokens(Graph graph, int64_t tokens);
inline int64_t tokens_of(const Graph& graph) { return graph.values[graph.inputs[0]].shape[1]; }

}  // namespace hexane
