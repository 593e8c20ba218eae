#include "compiler/quant/observe.h"

#include <set>
#include <thread>

#include "compiler/formats/onnx/onnx.h"
#include "runtime/base/error.h"

namespace hexane {

std::vector<size_t> spread(size_t count, size_t total) {
  count = std::min(count, total);
  std::vector<size_t> numbers(count);
  for (size_t i = 0; i < count; ++i) numbers[i] = (2 * i + 1) * total / (2 * count);
  return numbers;
}

double work_of(std::span<const Graph> methods) {
  constexpr double kPerElement = 48;
  constexpr double kPerNode = 1e5;
  double work = 1;
  for (const Graph& graph : methods) {
    for (const Node& node : graph.nodes) {
      work += kPerNode + static_cast<double>(graph.macs(node)) +
              kPerElement * static_cast<double>(element_count(graph.values[node.outputs[0]].shape));
    }
  }
  return work;
}

// Unoptimised: fusing gains little where most values are outputs, and x86's fused 8-bit kernels can saturate.
Runner::Runner(const Graph& graph, std::span<const Node> nodes, std::vector<ValueId> inputs,
               std::vector<ValueId> outputs)
    : inputs_(std::move(inputs)), outputs_(std::move(outputs)), specs_(graph.specs(outputs_)) {
  constexpr unsigned kMostThreads = 8;  // since dozens of runners may be alive
  const auto threads = static_cast<int>(std::min(std::thread::hardware_concurrency(), kMostThreads));
  if (!outputs_.empty())
    session_.emplace(export_onnx(graph, nodes, inputs_, outputs_), ort::Options{.threads = threads, .optimise = false});
}

void Runner::run(std::span<const ort::View> inputs, const std::function<void(std::span<const ort::View>)>& read) const {
  if (!session_) return read({});
  session_->run(inputs, [&](std::span<const ort::View> results) {
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].shape == specs_[i].shape) continue;
      fail("ONNX Runtime makes '{}' {}, where ONNX's rules give {}", specs_[i].name, to_string(results[i].shape),
           to_string(specs_[i].shape));
    }
    read(results);
  });
}

void observe(std::span<const Graph> methods, const Samples& samples, const Observation& observation) {
  const size_t total = methods.size() * observation.samples.size();
  size_t done = 0;
  for (size_t method = 0; method < methods.size(); ++method) {
    const Graph& graph = methods[method];
    const std::vector<ValueId> list = observation.wanted(method);
    const std::set<ValueId> wanted(list.begin(), list.end());
    std::set<ValueId> computed = wanted;
    for (const ValueId id : graph.inputs) computed.erase(id);

    std::optional<Runner> runner;
    for (const size_t sample : observation.samples) {
      samples.show_progress(observation.activity, done++, total);
      if (!samples.fits(sample, method)) continue;
      if (!runner) runner.emplace(graph, graph.nodes, graph.inputs, std::vector(computed.begin(), computed.end()));
      const std::vector<Tensor> inputs = samples.inputs(sample, method);
      within(samples.origin(sample), [&] {
        runner->run(std::vector<ort::View>(inputs.begin(), inputs.end()), [&](std::span<const ort::View> results) {
          Seen seen;
          for (size_t i = 0; i < inputs.size(); ++i) {
            if (wanted.contains(graph.inputs[i])) seen[graph.inputs[i]] = inputs[i].values<float>();
          }
          for (size_t i = 0; i < results.size(); ++i) seen[runner->outputs()[i]] = results[i].values<float>();
          observation.visit(sample, method, seen);
        });
      });
    }
  }
  samples.show_progress(observation.activity, total, total);
}

}  // namespace hexane
