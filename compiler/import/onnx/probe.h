#pragma once

#include "compiler/ir/graph.h"
#include "runtime/ort/session.h"

namespace hexane {

// Asks ONNX Runtime about the outputs of one node, which has its inputs in `graph` and as yet no outputs.
class Probe {
 public:
  using Specs = std::optional<std::vector<TensorSpec>>;

  // Whose inputs are made up: the node's own, or those of the graph, which then runs before it.
  enum class Scope { kNode, kGraph };

  Probe(Graph& graph, Node node, std::vector<std::string> outputs, Scope scope = Scope::kNode);

  // False if an output is a sequence, say, or has an element type that is not a DataType.
  bool gives_tensors() const;

  // The rest need tensors. None unless inference finds every shape to be static.
  Specs inferred() const;
  // On a made-up input, so they hold for others only if no shape depends on data. None if the node refuses all such.
  Specs observed() const;
  // Whether no made-up input gives other shapes than these.
  bool bears_out(const std::vector<TensorSpec>& specs) const;

  // For a node whose outputs are constant.
  std::vector<Tensor> evaluate() const;

 private:
  std::vector<Tensor> run(unsigned trial) const;
  Specs try_inputs(unsigned trial) const;

  std::vector<std::string> outputs_;
  std::vector<TensorSpec> variables_;
  std::optional<ort::Session> session_;
};

}  // namespace hexane
