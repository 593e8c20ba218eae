// Legalisation: rewrites nodes as the ops and widths that QNN computes correctly.
#pragma once

#include "compiler/engines/qnn/plugin/backend.h"
#include "compiler/ir/graph.h"
#include "runtime/soc/architecture.h"

namespace hexane::qnn {

// Some ops have a second variant, which is slower and more exact.
enum class Variant { kFast, kExact };
bool has_exact_variant(const Graph& graph, const Node& node);

// Nodes that do the node's work. The values between them are added to the graph. `source` is the same node in float.
std::vector<Node> legalise(Graph& graph, Node node, const Node& source, const Architecture& architecture,
                           Variant variant);

// The last stage of `legalise`: nodes that do the node's work at its precision, in widths that the architecture has.
std::vector<Node> in_native_widths(Graph& graph, Node node, const Node& source, const Architecture& architecture);

// A model of legalised nodes. It suits only QNN, since its weights and biases make up for QNN's arithmetic.
OnnxBytes export_for_qnn(Graph graph, std::vector<Node> nodes, const std::vector<ValueId>& inputs,
                         const std::vector<ValueId>& outputs, const Architecture& architecture);

}  // namespace hexane::qnn
