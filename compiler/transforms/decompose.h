// Rules that rewrite what the hvx engine lacks into what it has.
#pragma once

#include "compiler/transforms/rewriter.h"

namespace hexane {

void spell_out(Graph& graph);

// Each takes a node whose values are float32 and not empty.
Rewriter::Results spell_transposed_convolution(const Node& node, Builder& build);
Rewriter::Results spell_3d_convolution(const Node& node, Builder& build);
Rewriter::Results spell_einsum(const Node& node, Builder& build);

}  // namespace hexane
