#pragma once

#include "compiler/transforms/rewriter.h"

namespace hexane {

// Makes one node of what exporters spell out in several: GELU, HardSwish, layer and RMS norms, a padded convolution.
void fuse_patterns(Graph& graph);

// None unless the node is a Clip with constant float bounds.
std::optional<std::pair<float, float>> clip_bounds(const Graph& graph, const Node& node);

}  // namespace hexane
