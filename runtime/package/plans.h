// What a package's plans say of their nodes and values.
#pragma once

#include "runtime/package/package.h"

namespace hexane {

// What the runtime and its tools need to know of a node, which records only its op's name.
enum class NodeTrait {
  kReshapes,        // its output has its first input's elements, in their order
  kKeepsNumbers,    // its output has its first input's numbers, perhaps in another order or type
  kRearranges,      // it moves or resamples elements, which keep their meaning
  kTakesIndices,    // as its second input
  kNoHiddenBounds,  // its output can be bounded only at 0, -1 or 1, unlike a Clip's
  kSigmoid,
  kMatMul,  // of two activations, or of one by weights
  kAttends,
  kOpaque,  // it stands for a graph that was compiled elsewhere
};

bool has_trait(const index::NodeT& node, NodeTrait trait);

// Calls `visit` with each node of a plan, and its partition.
void for_each_node(const index::PlanT& plan, auto visit) {
  for (const auto& partition : plan.partitions) {
    for (const auto& node : partition->nodes) visit(*node, *partition);
  }
}

// Multiplies by the value's gains, which undoes equalisation and gives the source model's tensor.
Tensor with_gains(Tensor tensor, const index::ValueT& value);

// Copies a part, as its engine gave it, into its place in an output of this type.
void join_part(const index::OutputPartT& part, const TensorView& tensor, DataType type, std::span<uint8_t> output);

// A method's outputs as its source model gives them, with their names: any that has a true length is cut to it, and
// the lengths are left out.
std::pair<std::vector<std::string>, std::vector<Tensor>> unpadded(const index::MethodT& method,
                                                                  std::vector<Tensor> outputs);

bool on_cpu(const index::PartitionT& partition, const index::NodeT& node);

// A node's quantised weights, if it has any.
const index::ValueT* weights_of(const index::PartitionT& partition, const index::NodeT& node);

// The bit widths of a node's output and weights, spelt as recipes are: "16a8w", "8a" or "float32".
std::string widths_of(const index::PartitionT& partition, const index::NodeT& node);

// The MACs that a language model's node needs for so many tokens, from this position on.
uint64_t step_macs(const index::PartitionT& partition, const index::NodeT& node, uint64_t position, uint64_t rows);

// The names of a target's nodes that run on the CPU.
std::vector<std::string> cpu_nodes(const index::TargetT& target);

// The fraction of a plan's MACs that run on the NPU. A node without any counts as one.
double npu_share(const index::PlanT& plan);

}  // namespace hexane
