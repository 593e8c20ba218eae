// Running float graphs on samples, in ONNX Runtime.
#pragma once

#include <map>
#include <set>

#include "compiler/import/onnx/chunked_session.h"
#include "compiler/interpreter/samples.h"

namespace hexane {

using Values = std::map<ValueId, Tensor>;
// Elements that are valid only during the call that shows them.
using Seen = std::map<ValueId, std::span<const float>>;

// Runs some nodes of a graph in ONNX Runtime. Any of their weights that are read on demand are loaded for its lifetime.
// Unless it `is_threaded`, a run stays on its caller's thread, and so leaves the other cores to other runs.
class Interpreter {
 public:
  Interpreter(const Graph& graph, std::span<const Node> nodes, std::vector<ValueId> inputs,
              std::vector<ValueId> outputs, bool is_threaded = true);

  // Its inputs are the activations that the nodes read but do not make.
  Interpreter(const Graph& graph, std::span<const Node> nodes, const std::function<bool(ValueId)>& is_output,
              bool is_threaded = true);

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
  std::set<std::string> bounded_;  // the names of the graph's outputs that are padded
  std::vector<Tensor> weights_;    // the session's inputs after `inputs_`
  std::optional<ChunkedSession> session_;
  std::shared_ptr<const LazyWeights> table_;  // instead, for a lone lookup, which needs only some of its rows
};

// Is shown the wanted activations of a stage that has any: a sample at a time and in their order, but on any thread.
using StageVisitor = std::function<void(size_t sample, size_t method, const Seen& seen)>;

// Takes the samples that fit a method through it, a stage at a time. All nodes are one stage, so that only one sample
// is in memory. But if weights are read on demand, only one matrix is: a stage then starts at each node that reads a
// matrix or state, and its samples run on all cores.
class StagedRun {
 public:
  // The graph and the samples must outlive this.
  StagedRun(const Graph& graph, size_t method, const Samples& samples, const std::vector<ValueId>& wanted = {});

  bool is_done() const { return stage_ + 1 >= starts_.size(); }
  // The nodes of the next stage, and each sample's values that it or a later one reads.
  std::span<const Node> nodes() const;
  std::span<Values> live() { return live_; }
  // `show_progress` is told how many samples' worth of the work is done.
  void advance(
      const StageVisitor& visit = [](auto&&...) {}, const std::function<void(size_t)>& show_progress = [](size_t) {});

 private:
  void run_sample(const Interpreter& interpreter, size_t number, const std::function<void(const Seen&)>& visit);

  const Graph& graph_;
  const size_t method_;
  const Samples& samples_;
  const std::vector<size_t> fitting_;
  const std::set<ValueId> wanted_;
  std::vector<size_t> last_read_;  // for each value, its last reader's position
  std::vector<size_t> starts_;     // of each stage, and then the end
  size_t stage_ = 0;
  std::vector<Values> live_;
};

struct Observation {
  std::string_view activity;
  std::function<std::vector<ValueId>(size_t method)> wanted = [](size_t) { return std::vector<ValueId>(); };
  StageVisitor visit = [](auto&&...) {};
  // Is called before each stage, with its first node and each sample's live values. It may change those values, and the
  // node's weights.
  std::function<void(const Node& node, std::span<Values> live)> before_node = [](auto&&...) {};
};

// Takes each sample through every method that it fits, by a StagedRun.
void observe(std::span<const Graph> methods, const Samples& samples, const Observation& observation);

}  // namespace hexane
