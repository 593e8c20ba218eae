// Prints graphs, for --dump-graphs and for tests.
#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

constexpr std::string_view kGraphSignature = "hexane graph ";

// The graph as text for people to read, with a line for each input, constant and node:
//   %y: float32[1,8] {u8, scale 0.02, zero 0} = Linear(%x, %w, %b) transA=0 relu quantised  # fc1
std::string to_string(const Graph& graph);

// A node's attributes, with those of its window: "axis=1 perm=[0,2,1]".
std::string attributes_text(const Node& node);

}  // namespace hexane
