// Writes nodes in the forms that QNN computes rightly.
#pragma once

#include "compiler/engines/qnn/plugin/backend.h"
#include "compiler/ir/graph.h"
#include "runtime/soc/architecture.h"

namespace hexane::qnn {

// Some ops have a second form, which is slower and more exact.
enum class Form { kFast, kExact };
bool has_exact_form(const Graph& graph, const Node& node);

// Nodes that do the node's work. The values between them are added to the graph. `source` is the same node in float.
std::vector<Node> legalise(Graph& graph, Node node, const Node& source, const Architecture& architecture, Form form);

// A model of such nodes for QNN alone, since its weights and biases make up for QNN's arithmetic.
Model export_for_qnn(Graph graph, std::vector<Node> nodes, const std::vector<ValueId>& inputs,
                     const std::vector<ValueId>& outputs, const Architecture& architecture);

}  // namespace hexane::qnn
