// Pointwise nodes that all stem from one tensor, such as x * Sigmoid(x), are a function of one value, and so one table.
#pragma once

#include <map>
#include <set>

#include "compiler/engines/hvx/builder.h"
#include "compiler/transforms/partition.h"

namespace hexane::hvx {

class Chains {
 public:
  Chains(const Graph& graph, const Partition& piece);

  bool has(const Node& node) const { return links_.contains(node.outputs[0]); }

  // Whether anything but its chain reads the value.
  bool is_needed(ValueId id) const { return needed_.contains(id); }

  ValueId root(ValueId id) const { return links_.contains(id) ? links_.at(id).root : id; }

  // Has ONNX Runtime find the value for each step of its root, and looks those up.
  View lower(Builder& builder, ValueId id) const;

 private:
  struct Link {
    ValueId root;
    size_t node;
  };

  std::optional<ValueId> root_of(const Node& node) const;
  std::vector<float> evaluate(ValueId id, Grid grid) const;

  const Graph& graph_;
  std::map<ValueId, Link> links_;
  std::set<ValueId> needed_;
  // Results from far down a chain, from which later ones start, lest each of many values run all that is before it.
  mutable std::map<ValueId, Tensor> checkpoints_;
};

}  // namespace hexane::hvx
