// Running float graphs on samples, in ONNX Runtime.
#pragma once

#include <map>

#include "compiler/import/onnx/chunked_session.h"
#include "compiler/interpreter/samples.h"

namespace hexane {

using Values = std::map<ValueId, Tensor>;
// Elements that are valid only during the call that shows them.
using Seen = std::map<ValueId, std::span<const float>>;

// Runs some nodes of a graph in ONNX Runtime. Any of their weights that are read on demand are loaded for its lifetime.
class Interpreter {
 public:
  Interpreter(const Graph& graph, std::span<const Node> nodes, std::vector<ValueId> inputs,
              std::vector<ValueId> outputs);

  // Its inputs are the activations that the nodes read but do not make.
  Interpreter(const Graph& graph, std::span<const Node> nodes, const std::function<bool(ValueId)>& is_output);

  // Calls `read` with the outputs.
  void run(std::span<const TensorView> inputs, const std::function<void(std::span<const TensorView>)>& read) const;
  // Adds the outputs to `values`. Each input comes from `values`, or else from `others`.
  void advance(Values& values, const Values& others = {}) const;

  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }

 private:
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::vector<TensorSpec> specs_;  // of the outputs
  std::vector<Tensor> weights_;    // the session's inputs after `inputs_`
  std::optional<ChunkedSession> session_;
  std::shared_ptr<const LazyWeights> table_;  // instead, for a lone lookup, which needs only some of its rows
};

struct Observation {
  std::string_view activity;
  std::function<std::vector<ValueId>(size_t method)> wanted = [](size_t) { return std::vector<ValueId>(); };
  // Is shown the wanted activations of each stage.
  std::function<void(size_t sample, size_t method, const Seen& seen)> visit = [](auto&&...) {};
  // Is called before each stage, with its first node and each sample's live values. It may change those values, and the
  // node's weights.
  std::function<void(const Node& node, std::span<Values> live)> before_node = [](auto&&...) {};
};

// Takes each sample through every method that it fits, a stage at a time. All nodes are one stage, so that only one
// sample is in memory; but if weights are read on demand, each node is a stage, so that only one node's weights are.
void observe(std::span<const Graph> methods, const Samples& samples, const Observation& observation);

}  // namespace hexane
