// Shape inference and constant folding, by ONNX Runtime.
#pragma once

#include "compiler/import/onnx/proto.h"
#include "runtime/ort/session.h"

namespace hexane {

// A session for one node, which has its inputs in `graph` and as yet no outputs.
class NodeSession {
 public:
  using Specs = std::optional<std::vector<TensorSpec>>;

  // Whose inputs are made up: the node's own, or those of the graph, which then runs before it.
  enum class Scope { kNode, kGraph };

  NodeSession(Graph& graph, Node node, Strings outputs, Scope scope = Scope::kNode);

  // False if an output is a sequence, say, or has an element type that is not a DataType.
  bool gives_tensors() const;

  // The rest need gives_tensors(). None unless inference finds every shape to be static.
  Specs inferred() const;
  // The specs on a made-up input, which hold for others only if no shape depends on data. None if the node fails.
  Specs observed() const;
  // The specs on each made-up input on which it does not fail.
  std::vector<std::vector<TensorSpec>> all_observed() const;
  // Whether no made-up input gives other shapes than these.
  bool always_gives(const std::vector<TensorSpec>& specs) const;

  // For a node whose outputs are constant.
  std::vector<Tensor> evaluate() const;

 private:
  std::vector<Tensor> run(unsigned trial) const;
  Specs try_inputs(unsigned trial) const;

  Strings outputs_;
  std::vector<TensorSpec> variables_;
  std::optional<ort::Session> session_;
};

// The first node, at any depth, at which input data can decide a shape, a branch or a number of iterations; null if
// there is none. The nodes are in order, and `is_data` tells which of the outer values that they read are not constant.
const onnx::NodeProto* first_shaped_by_data(const NodeProtos& nodes,
                                            const std::function<bool(const std::string&)>& is_data);

}  // namespace hexane
