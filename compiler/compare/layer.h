// The float model, cut at the values that the engine shows.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "compiler/compare/tracer.h"
#include "compiler/ir/graph.h"

namespace hexane::compare {

// The float nodes that lead to one probe from the probes before it: one node, a fused chain, or none on entering the
// NPU.
class Layer {
 public:
  Layer(const Graph& graph, const Probe& probe, ValueId output, std::vector<const Node*> nodes, bool judged);

  const Probe& probe() const { return probe_; }
  const std::vector<const Node*>& nodes() const { return nodes_; }
  const std::vector<ValueId>& inputs() const { return inputs_; }
  ValueId output() const { return output_; }

  // Whether all that the engine rounds here is known, so that the rest of its error can be laid on the engine.
  bool judged() const { return judged_; }

  // Whether it ends in a Conv or Linear node, whose weights the engine has quantised.
  bool is_weighted() const { return is_weighted_; }

  Tensor run(std::vector<const Tensor*> inputs) const;

  // What those weights multiply.
  Tensor weighted_input(std::vector<const Tensor*> inputs) const;

  // An engine also rounds what no probe shows: constants, and operands that it reads in another encoding. This runs
  // with noise of that size added to them, or gives nothing if there are none.
  std::optional<Tensor> run_with_hidden_rounding(std::vector<const Tensor*> inputs) const;

 private:
  struct Rounding {
    float step;
    Interval range = {};
    const index::ValueT* value = nullptr;  // of an activation, whose gains apply
  };

  void find_hidden_rounding(const Graph& graph, const std::vector<ValueId>& arguments);

  Probe probe_;
  std::vector<const Node*> nodes_;
  std::vector<ValueId> inputs_;
  ValueId output_;
  bool is_weighted_;
  bool judged_;
  std::vector<const Tensor*> constants_;  // the session's inputs after `inputs_`
  std::map<size_t, Rounding> hidden_;     // by position among the session's inputs
  std::unique_ptr<ChunkedSession> session_;
};

// For each probe its layer, unless the graph has no such value.
std::vector<std::optional<Layer>> cut_into_layers(const Graph& graph, const std::vector<Probe>& probes);

}  // namespace hexane::compare
