// The float model, cut at the values that the engine shows.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "compiler/compare/tracer.h"
#include "compiler/import/onnx/chunked_session.h"
#include "compiler/ir/graph.h"

namespace hexane::compare {

using Inputs = std::vector<const Tensor*>;

// The float nodes that lead to one tap from the taps before it: one node, a fused chain, or none on entering the
// NPU.
class Layer {
 public:
  // The graph must outlive this. A language model's may be resized between runs.
  Layer(const Graph& graph, const Tap& tap, ValueId output, std::vector<const Node*> nodes, bool judged);

  const Tap& tap() const { return tap_; }
  const std::vector<const Node*>& nodes() const { return nodes_; }
  const std::vector<ValueId>& inputs() const { return inputs_; }
  ValueId output() const { return output_; }

  // Whether all that the engine rounds here is known, so that any further error is the engine's fault.
  bool judged() const { return judged_; }

  // Whether it ends in a Conv or Linear node whose weights are constants, which the engine has quantised.
  bool is_weighted() const { return is_weighted_; }

  // The output for each set of inputs.
  std::vector<Tensor> run(std::span<const Inputs> runs) const;

  // The tensor that those weights multiply.
  Tensor weighted_input(Inputs inputs) const;

  // An engine also rounds what no tap shows: constants, and operands that it reads in another encoding. This runs
  // with noise of that size added to them, or gives nothing if there are none.
  std::optional<Tensor> run_with_hidden_rounding(Inputs inputs) const;

 private:
  struct Rounding {
    float step;
    Interval range = {};
    const index::ValueT* value = nullptr;  // of an activation, whose gains apply
  };

  void load();
  void find_hidden_rounding(const std::vector<ValueId>& arguments);
  std::vector<Tensor> run_session(Inputs inputs) const;
  std::vector<Tensor> stream(std::span<const Inputs> runs) const;

  const Graph& graph_;
  Tap tap_;
  std::vector<const Node*> nodes_;
  std::vector<ValueId> inputs_;
  ValueId output_;
  bool is_weighted_ = false;
  bool judged_;
  std::vector<const Tensor*> constants_;  // the session's inputs after `inputs_`
  std::map<size_t, Rounding> hidden_;     // by position among the session's inputs
  std::unique_ptr<ChunkedSession> session_;
};

// For each tap, its layer; none if the graph has no such value.
std::vector<std::optional<Layer>> cut_into_layers(const Graph& graph, const std::vector<Tap>& taps);

}  // namespace hexane::compare
