#include "compiler/interpreter/observe.h"

#include <set>
#include <thread>

#include "compiler/import/onnx/onnx.h"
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

size_t affordable(double budget, double work, size_t least, size_t most) {
  return static_cast<size_t>(std::clamp(budget / work, static_cast<double>(least), static_cast<double>(most)));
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
  std::set<ValueId> wanted;
  const auto load = [&](size_t method) {
    const Graph& graph = methods[method];
    const std::vector<ValueId> list = observation.wanted(method);
    std::set<ValueId> computed = wanted = {list.begin(), list.end()};
    for (const ValueId id : graph.inputs) computed.erase(id);
    return Runner(graph, graph.nodes, graph.inputs, {computed.begin(), computed.end()});
  };
  for_each_run(
      observation.activity, methods.size(), samples, load, [&](size_t sample, size_t method, const Runner& runner) {
        const std::vector<Tensor> inputs = samples.inputs(sample, method);
        runner.run(std::vector<ort::View>(inputs.begin(), inputs.end()), [&](std::span<const ort::View> results) {
          Seen seen;
          for (size_t i = 0; i < inputs.size(); ++i) {
            if (wanted.contains(runner.inputs()[i])) seen[runner.inputs()[i]] = inputs[i].values<float>();
          }
          for (size_t i = 0; i < results.size(); ++i) seen[runner.outputs()[i]] = results[i].values<float>();
          observation.visit(sample, method, seen);
        });
      });
}

}  // namespace hexane
