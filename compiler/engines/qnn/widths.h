// The quantiser may mix widths as it likes, but QNN has few combinations, and runs the others in FP16 or not at all.
#pragma once

#include <vector>

#include "compiler/ir/graph.h"
#include "runtime/soc/architecture.h"

namespace hexane::qnn {

// Nodes that do a quantised node's work at its precision, in widths that QNN has on this architecture. The values
// between them are added to the graph. `source` is the same node in float.
std::vector<Node> in_native_widths(Graph& graph, Node node, const Node& source, const Architecture& architecture);

}  // namespace hexane::qnn
