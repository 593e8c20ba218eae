#include "compiler/interpreter/observe.h"

#include <ranges>
#include <set>
#include <thread>

#include "compiler/import/onnx/onnx.h"

namespace hexane {
namespace {

std::vector<ValueId> inputs_of(const Graph& graph, std::span<const Node> nodes) {
  std::set<ValueId> inputs;
  for (const Node& node : nodes | std::views::reverse) {
    for (const ValueId id : node.outputs) inputs.erase(id);
    std::ranges::copy_if(node.inputs, std::inserter(inputs, inputs.end()),
                         [&](ValueId id) { return graph.values[id].is_computed(); });
  }
  return {inputs.begin(), inputs.end()};
}

std::vector<ValueId> outputs_of(std::span<const Node> nodes, const std::function<bool(ValueId)>& is_output) {
  std::vector<ValueId> outputs;
  for (const Node& node : nodes) std::ranges::copy_if(node.outputs, std::back_inserter(outputs), is_output);
  return outputs;
}

// One method's part of `observe`. `show_progress` is told how many samples' worth of the work is done.
void observe_method(const Graph& graph, size_t method, const Samples& samples, const Observation& observation,
                    const std::function<void(size_t)>& show_progress) {
  const std::vector<size_t> fitting = samples.fitting(method);
  if (fitting.empty()) return;
  std::set<ValueId> wanted;
  std::ranges::copy(observation.wanted(method), std::inserter(wanted, wanted.end()));
  std::vector<size_t> last_read(graph.values.size());  // for each value, its last reader's position
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    for (const ValueId id : graph.nodes[position].inputs) last_read[id] = position;
  }

  // Takes one sample through the nodes from `first` up to `end`.
  const auto run_stage = [&](const Interpreter& interpreter, size_t sample, Values& live, size_t first, size_t end) {
    Seen seen;
    if (first == 0) {
      for (size_t i = 0; Tensor& tensor : samples.inputs(sample, method)) {
        const ValueId id = graph.inputs[i++];
        const Tensor& input = live.emplace(id, std::move(tensor)).first->second;
        if (wanted.contains(id)) seen[id] = input.values<float>();
      }
    }
    const std::vector inputs = map_to_vector(interpreter.inputs(), [&](ValueId id) { return TensorView(live.at(id)); });
    interpreter.run(inputs, [&](std::span<const TensorView> results) {
      for (size_t i = 0; i < results.size(); ++i) {
        const ValueId id = interpreter.outputs()[i];
        if (wanted.contains(id)) seen[id] = results[i].values<float>();
        if (last_read[id] >= end) live.emplace(id, results[i].copy());
      }
      observation.visit(sample, method, seen);
    });
    std::erase_if(live, [&](const auto& entry) { return last_read[entry.first] < end || end == 0; });
  };

  const bool streams = std::ranges::any_of(graph.values, [](const Value& value) { return value.weights != nullptr; });
  const size_t stages = streams ? graph.nodes.size() : 1;
  std::vector<Values> live(fitting.size());
  for (size_t stage = 0; stage < stages; ++stage) {
    const std::span nodes = std::span(graph.nodes).subspan(stage, streams ? 1 : graph.nodes.size());
    if (!nodes.empty()) observation.before_node(nodes.front(), live);
    const size_t end = stage + nodes.size();
    const Interpreter interpreter(graph, nodes,
                                  [&](ValueId id) { return wanted.contains(id) || last_read[id] >= end; });
    for (size_t i = 0; i < fitting.size(); ++i) {
      show_progress((stage * samples.size() + fitting[i]) / stages);
      within(samples.origin(fitting[i]), [&] { run_stage(interpreter, fitting[i], live[i], stage, end); });
    }
  }
}

}  // namespace

// Unoptimised: fusing gains little where most values are outputs, and x86's fused 8-bit kernels can saturate.
Interpreter::Interpreter(const Graph& graph, std::span<const Node> nodes, std::vector<ValueId> inputs,
                         std::vector<ValueId> outputs)
    : inputs_(std::move(inputs)), outputs_(std::move(outputs)), specs_(graph.specs(outputs_)) {
  constexpr unsigned kMostThreads = 8;  // since dozens of interpreters may be alive
  const auto threads = static_cast<int>(std::min(std::thread::hardware_concurrency(), kMostThreads));
  if (outputs_.empty()) return;
  if (nodes.size() == 1 && nodes[0].op == Op::kGather) table_ = graph.values[nodes[0].inputs[0]].weights;
  if (table_) return;
  std::vector<ValueId> arguments = inputs_;
  for (const Node& node : nodes) {
    for (const ValueId id : node.inputs) {
      if (!graph.values[id].weights || std::ranges::count(arguments, id) > 0) continue;
      arguments.push_back(id);
      weights_.push_back(graph.values[id].load());
    }
  }
  session_.emplace(export_onnx(graph, nodes, arguments, outputs_), ort::Options{.threads = threads, .optimise = false});
}

Interpreter::Interpreter(const Graph& graph, std::span<const Node> nodes, const std::function<bool(ValueId)>& is_output)
    : Interpreter(graph, nodes, inputs_of(graph, nodes), outputs_of(nodes, is_output)) {}

void Interpreter::run(std::span<const TensorView> inputs,
                      const std::function<void(std::span<const TensorView>)>& read) const {
  if (table_) return read(std::array{TensorView(table_->take(inputs[0].values<int32_t>()))});
  if (!session_) return read({});
  std::vector<TensorView> arguments(inputs.begin(), inputs.end());
  for (const Tensor& weights : weights_) arguments.emplace_back(weights);
  session_->run(arguments, [&](std::span<const TensorView> results) {
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].shape == specs_[i].shape) continue;
      fail("ONNX Runtime makes '{}' {}, where ONNX's rules give {}", specs_[i].name, to_string(results[i].shape),
           to_string(specs_[i].shape));
    }
    read(results);
  });
}

void Interpreter::advance(Values& values, const Values& others) const {
  const auto find = [&](ValueId id) { return TensorView((values.contains(id) ? values : others).at(id)); };
  run(map_to_vector(inputs_, find), [&](std::span<const TensorView> results) {
    for (size_t i = 0; i < results.size(); ++i) values.insert_or_assign(outputs_[i], results[i].copy());
  });
}

void observe(std::span<const Graph> methods, const Samples& samples, const Observation& observation) {
  const size_t total = methods.size() * samples.size();
  for (size_t method = 0; method < methods.size(); ++method) {
    observe_method(methods[method], method, samples, observation, [&](size_t done) {
      samples.show_progress(observation.activity, method * samples.size() + done, total);
    });
  }
  if (total > 0) samples.show_progress(observation.activity, total, total);
}

}  // namespace hexane
