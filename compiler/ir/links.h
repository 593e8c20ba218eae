// Def-use links: which node makes each value, and which read it. The graph must outlive this, with its nodes unmoved.
#pragma once

#include "compiler/ir/graph.h"

namespace hexane {

class Links {
 public:
  explicit Links(const Graph& graph)
      : producers_(graph.values.size()), readers_(graph.values.size()), is_output_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) readers_[id].push_back(&node);
      for (const ValueId id : node.outputs) producers_[id] = &node;
    }
    for (const ValueId id : graph.outputs) is_output_[id] = true;
  }

  // Null unless a node makes the value.
  const Node* producer(ValueId id) const { return producers_[id]; }
  // Null unless a node of this op does.
  const Node* producer(ValueId id, Op op) const {
    return producers_[id] != nullptr && producers_[id]->op == op ? producers_[id] : nullptr;
  }
  // In order, and once for each input that is the value.
  const std::vector<const Node*>& readers(ValueId id) const { return readers_[id]; }
  bool is_output(ValueId id) const { return is_output_[id]; }
  // Null if the value is read more than once, or is an output of the graph.
  const Node* sole_reader(ValueId id) const {
    return readers_[id].size() == 1 && !is_output_[id] ? readers_[id].front() : nullptr;
  }

 private:
  std::vector<const Node*> producers_;
  std::vector<std::vector<const Node*>> readers_;
  std::vector<bool> is_output_;
};

}  // namespace hexane
