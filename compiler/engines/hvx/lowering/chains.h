// Pointwise nodes that all stem from one tensor, their root, such as x * Sigmoid(x), are a function of one number. Such
// a chain becomes one lookup table (LUT).
#pragma once

#include <map>
#include <set>

#include "compiler/engines/hvx/builder.h"
#include "compiler/transforms/partition.h"

namespace hexane::hvx {

class Chains {
 public:
  Chains(const Graph& graph, const Partition& partition);

  bool has(const Node& node) const { return links_.contains(node.outputs[0]); }

  // Whether anything outside its chain reads the value.
  bool is_needed(ValueId id) const { return needed_.contains(id); }

  ValueId root(ValueId id) const { return links_.contains(id) ? links_.at(id).root : id; }

  // Has ONNX Runtime compute the value for each stored integer of its root, and emits the LUT of those results.
  View lower(ProgramBuilder& builder, ValueId id) const;

 private:
  struct Link {
    ValueId root;
    size_t node;
  };

  std::optional<ValueId> root_of(const Node& node) const;
  std::vector<float> evaluate(ValueId id, QuantParams quant) const;

  const Graph& graph_;
  std::map<ValueId, Link> links_;
  std::set<ValueId> needed_;
  // Results from far down a chain. Later evaluations start from these, or a long chain would take quadratic time.
  mutable std::map<ValueId, Tensor> checkpoints_;
};

}  // namespace hexane::hvx
