#pragma once

#include "compiler/graph/graph.h"
#include "runtime/ort/session.h"

namespace hexane {

// Asks ONNX Runtime about the outputs of one node, which has its inputs in `graph` and as yet no outputs.
class Probe {
 public:
  using Specs = std::optional<std::vector<TensorSpec>>;

  Probe(Graph& graph, Node node, std::vector<std::string> outputs);

  // False if an output is a sequence, say, or has an element type that is not a DataType.
  bool gives_tensors() const;

  // These need tensors. None unless every shape is static: by inference, or on a few made-up inputs.
  Specs inferred() const;
  Specs observed() const;

  // For a node whose inputs are all constant.
  std::vector<Tensor> evaluate() const;

 private:
  std::vector<std::string> outputs_;
  std::vector<TensorSpec> variables_;
  std::optional<ort::Session> session_;
};

}  // namespace hexane
