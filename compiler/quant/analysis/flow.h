// How values depend on each other, as far as their encodings care.
#pragma once

#include <vector>

#include "compiler/ir/links.h"

namespace hexane {

// A float value that is not a constant: one that gets an encoding.
inline bool is_activation(const Value& value) { return value.type == DataType::kFloat32 && !value.constant; }

// The activations among a node's inputs and outputs.
std::vector<ValueId> activations_of(const Graph& graph, const Node& node);

// The graph's inputs and its nodes' outputs, in the order of a run.
std::vector<ValueId> computed_values(const Graph& graph);

inline bool has_qdq_encodings(const Graph& graph) {
  return std::ranges::any_of(graph.values, [](const Value& value) { return value.qdq.has_value(); });
}

// For a node that only moves data: the inputs whose elements its outputs hold.
std::span<const ValueId> moved_inputs(const Node& node);

// Whether the input is among the node's moved inputs. It takes no longer for a wide Concat.
bool moves_input(const Node& node, ValueId input);

// Whether the node is a Resize whose output lies within its input's range.
bool interpolates(const Node& node);

// Whether the node is a MatMul of two activations.
bool multiplies_activations(const Graph& graph, const Node& node);

// If this output of the node holds indices, as an ArgMax's does: how many elements they choose among.
std::optional<int64_t> choice_count(const Graph& graph, const Node& node, ValueId output);

// The encoding in which a quantised node reads an input.
inline const Encoding& encoding_read(const Graph& graph, const Node& node, size_t input) {
  return node.conversions.contains(input) ? node.conversions.at(input) : *graph.values[node.inputs[input]].encoding;
}

// The nodes that the quantiser has left in float, by position, each with the reason.
std::map<size_t, std::string> unquantised_nodes(const Graph& graph);

inline size_t position_of(const Graph& graph, const Node* node) { return node - graph.nodes.data(); }

// Every vector is indexed by value.
struct Flow : Links {
  explicit Flow(const Graph& graph);

  // The value's shared-encoding group, as the id of the member whose range sets the encoding. Data that only moves is
  // thus rounded once. What is selected from a constant is in that constant's group.
  std::vector<ValueId> group;

  // The activation that this value is a pointwise function of, as x * Sigmoid(x) is of x; or else the value itself.
  std::vector<ValueId> root;

  // Whether nothing but further pointwise functions of its root reads the value.
  std::vector<bool> feeds_only_chain;

  bool is_inside_chain(ValueId id) const { return root[id] != id && feeds_only_chain[id]; }
};

}  // namespace hexane
