// Converts between ONNX's nodes and the graph's. The graph has one canonical form of each op, where ONNX has several,
// by opset and by domain.
#pragma once

#include "compiler/import/onnx/proto.h"

namespace hexane {

// The op that an ONNX type is a form of; kOpaque if there is none.
Op op_of_type(std::string_view type);

// Whether each output element of this ONNX type is one of its first input's, as Trait::kSelects says of an op.
bool selects_elements(std::string_view type);

// An opaque node with no name or values yet. Every input and output that has a name is a kValue.
Node read_opaque(const onnx::NodeProto& proto);

// Gives the node details of its own to edit, since its copies share the old ones.
OnnxDetails& edit_details(Node& node);

// Either the value that stands for a node's output, or why there is none; the reason is empty if no rule has its type.
using Imported = std::variant<ValueId, std::string>;

// Imports a node that becomes Conv, Linear, a pool, Reshape or several ops. `opaque` is the same node with its inputs,
// `outputs` are those that are used, and `node_names` names any further nodes.
Imported import_node(const onnx::NodeProto& proto, const Node& opaque, const Strings& outputs, Graph& graph,
                     Names& node_names);

// Appends any other node: in canonical form if the op table has its op and all its attributes, or else opaque.
void add_canonical(Node node, Graph& graph, Names& node_names);

// The node as the graph's opset has it: opaque, unless import_node makes its op.
Node in_onnx_form(const Graph& graph, const Node& node);

// `inputs` and `outputs` name the node's values, and `spare_name` its unused outputs.
void write_opaque(const Node& node, std::span<const std::string> inputs, std::span<const std::string> outputs,
                  const std::function<std::string()>& spare_name, onnx::NodeProto& proto);

// The MACs of an opaque node that has its outputs, without those of its subgraphs.
double onnx_macs(const Graph& graph, const Node& node);

// The MACs of nodes that are not in the graph, but read these values of it: with a Loop's or Scan's body for each
// iteration, and an If's dearer branch. Where data decides a size, it is estimated from a made-up input.
double count_macs(const NodeProtos& nodes, const Graph& graph, std::span<const ValueId> inputs);

}  // namespace hexane
