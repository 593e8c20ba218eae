// Running float graphs on the user's samples.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "compiler/graph/graph.h"
#include "runtime/ort/session.h"

namespace hexane {

// They are read when they are needed, so memory does not grow with their number.
class Samples {
 public:
  virtual ~Samples() = default;

  virtual size_t size() const = 0;
  virtual bool fits(size_t sample, size_t method) const = 0;
  virtual std::vector<Tensor> inputs(size_t sample, size_t method) const = 0;
  virtual std::string origin(size_t sample) const = 0;
  virtual void show_progress(std::string_view activity, size_t done, size_t total) const = 0;
};

// `count` of the numbers below `total`, evenly spread.
std::vector<size_t> spread(size_t count, size_t total);

// What running the methods once costs, in multiplications. Budgets are in these rather than in seconds, so that the
// same input always gives the same package.
double work_of(std::span<const Graph> methods);

// Elements that are valid only during the call that shows them.
using Seen = std::map<ValueId, std::span<const float>>;

// Some nodes of a graph, in ONNX Runtime.
class Runner {
 public:
  Runner(const Graph& graph, std::span<const Node> nodes, std::vector<ValueId> inputs, std::vector<ValueId> outputs);

  // Calls `read` with each output.
  void run(std::span<const ort::View> inputs, const std::function<void(std::span<const ort::View>)>& read) const;

  const std::vector<ValueId>& inputs() const { return inputs_; }
  const std::vector<ValueId>& outputs() const { return outputs_; }

 private:
  std::vector<ValueId> inputs_;
  std::vector<ValueId> outputs_;
  std::vector<TensorSpec> specs_;  // of the outputs
  std::optional<ort::Session> session_;
};

struct Observation {
  std::string_view activity;
  std::vector<size_t> samples;
  std::function<std::vector<ValueId>(size_t method)> wanted;  // activations
  std::function<void(size_t sample, size_t method, const Seen& seen)> visit;
};

// Runs each of the samples through every method that it fits.
void observe(std::span<const Graph> methods, const Samples& samples, const Observation& observation);

}  // namespace hexane
