// The graph has one form of each op, where ONNX has several, by opset and by domain. This converts both ways.
#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

// The op of which nodes of this type are a form; kOpaque if there is none.
Op op_of_type(std::string_view type);

// Appends a node that is opaque, as it was read: in its op's one form if the op table has a row for it and all its
// attributes, and otherwise as it is. `node_names` names any further nodes that it takes.
void add_in_own_form(Node node, Graph& graph, Names& node_names);

// The node as the graph's opset has it: opaque, unless it is of an op that importers.cc makes.
Node in_onnx_form(const Graph& graph, const Node& node);

}  // namespace hexane
