// Running float graphs on the user's samples.
#pragma once

#include <bit>
#include <functional>
#include <map>
#include <vector>

#include "compiler/import/onnx/chunked_session.h"
#include "compiler/ir/graph.h"
#include "runtime/base/error.h"

namespace hexane {

// The inputs of some runs. They are read when they are needed, so memory does not grow with their number.
class Samples {
 public:
  virtual ~Samples() = default;

  virtual size_t size() const = 0;
  virtual bool fits(size_t /*sample*/, size_t /*method*/) const { return true; }
  virtual std::vector<Tensor> inputs(size_t sample, size_t method) const = 0;
  virtual std::string origin(size_t sample) const = 0;
  virtual void show_progress(std::string_view /*activity*/, size_t /*done*/, size_t /*total*/) const {}

  // The samples that fit the method.
  std::vector<size_t> fitting(size_t method) const;
};

struct StoredSamples : Samples {
  size_t size() const override { return tensors.size(); }
  std::vector<Tensor> inputs(size_t sample, size_t) const override { return tensors[sample]; }
  std::string origin(size_t sample) const override { return formatted("run {}", sample + 1); }

  std::vector<std::vector<Tensor>> tensors;  // for each sample
};

// `count` of the numbers below `total`, evenly spread.
std::vector<size_t> spread(size_t count, size_t total);

// Some of the samples, which must outlive the subset.
class Subset : public Samples {
 public:
  Subset(const Samples& all, std::vector<size_t> chosen) : all_(&all), chosen_(std::move(chosen)) {}
  Subset(const Samples& all, size_t most) : Subset(all, spread(most, all.size())) {}

  size_t size() const override { return chosen_.size(); }
  bool fits(size_t sample, size_t method) const override { return all_->fits(chosen_[sample], method); }
  std::vector<Tensor> inputs(size_t sample, size_t method) const override {
    return all_->inputs(chosen_[sample], method);
  }
  std::string origin(size_t sample) const override { return all_->origin(chosen_[sample]); }
  void show_progress(std::string_view activity, size_t done, size_t total) const override {
    all_->show_progress(activity, done, total);
  }

 private:
  const Samples* all_;
  std::vector<size_t> chosen_;
};

// Visits each sample with each method that it fits, and with what `load` gives for that method.
void for_each_run(std::string_view activity, size_t methods, const Samples& samples, auto load, auto visit) {
  const size_t total = methods * samples.size();
  for (size_t method = 0; method < methods; ++method) {
    const std::vector<size_t> fitting = samples.fitting(method);
    if (fitting.empty()) continue;
    const auto& loaded = load(method);
    for (const size_t sample : fitting) {
      samples.show_progress(activity, method * samples.size() + sample, total);
      within(samples.origin(sample), [&] { visit(sample, method, loaded); });
    }
  }
  if (total > 0) samples.show_progress(activity, total, total);
}

// What running the methods once costs, in multiplications. Budgets are in these rather than in seconds, so that the
// same input always gives the same package.
double work_of(std::span<const Graph> methods);

// How many times `work` fits into a budget, within limits.
size_t affordable(double budget, double work, size_t least, size_t most);

// Calls `visit` with each element's channel and position.
void for_each_element(const wire::Layout& layout, auto visit) {
  size_t position = 0;
  for (size_t outer = 0; outer < layout.outer; ++outer) {
    for (size_t channel = 0; channel < layout.channels; ++channel) {
      for (size_t i = 0; i < layout.inner; ++i) visit(channel, position++);
    }
  }
}

// The position of a pixel's first channel. Each further channel is `layout.inner` after the one before.
inline size_t pixel_offset(const wire::Layout& layout, size_t pixel) {
  return pixel / layout.inner * layout.channels * layout.inner + pixel % layout.inner;
}

// Floats' magnitudes are in the order of these integers. Compilers vectorise a search for the largest integer only.
inline int32_t magnitude_bits(float value) { return std::bit_cast<int32_t>(value) & INT32_MAX; }

using Values = std::map<ValueId, Tensor>;
// Elements that are valid only during the call that shows them.
using Seen = std::map<ValueId, std::span<const float>>;

// Runs some nodes of a graph in ONNX Runtime. Any of their weights that are read on demand are loaded for its lifetime.
class Runner {
 public:
  Runner(const Graph& graph, std::span<const Node> nodes, std::vector<ValueId> inputs, std::vector<ValueId> outputs);

  // Its inputs are the activations that the nodes read but do not make.
  Runner(const Graph& graph, std::span<const Node> nodes, const std::function<bool(ValueId)>& is_output);

  // Calls `read` with the outputs.
  void run(std::span<const ort::View> inputs, const std::function<void(std::span<const ort::View>)>& read) const;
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
