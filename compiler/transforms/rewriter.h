// One sweep over a graph, in which a rule may replace each node.
#pragma once

#include <functional>
#include <unordered_map>

#include "compiler/ir/builder.h"

namespace hexane {

// How many times each value is an input of a node or an output of the graph.
std::vector<int> count_uses(const Graph& graph);

// Removes the nodes that no output depends on, and frees the constants left unused.
void remove_unused(Graph& graph);

inline bool has_op(const Node* node, Op op) { return node != nullptr && node->op == op; }

class Rewriter {
 public:
  // Returns the values that replace the node's outputs, or none to keep the node. Building invalidates pointers to
  // earlier nodes, so a rule must be done with those before it builds.
  using Rule = std::function<Replacement(const Node&, Rewriter&, Builder&)>;

  // The first rule that takes a node replaces it.
  static void sweep(Graph& graph, std::initializer_list<Rule> rules);

  Graph& graph() const { return graph_; }

  // Null for an input of the graph, or a constant.
  Node* producer(ValueId id) const;

  // The producer of a value that a fusion may do away with: it has just this many readers, and no QDQ encoding.
  Node* inner(ValueId id, int readers = 1) const;

 private:
  explicit Rewriter(Graph& graph);
  void visit(Node node, std::initializer_list<Rule> rules);
  void bind_output(ValueId made, ValueId output, const Node& replaced, size_t first_node);
  void release(const Node& node);

  Graph& graph_;
  std::vector<int> uses_;
  std::unordered_map<ValueId, size_t> producers_;
  Names node_names_;
};

}  // namespace hexane
