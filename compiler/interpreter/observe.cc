#include "compiler/interpreter/observe.h"

#include <future>
#include <ranges>
#include <set>
#include <thread>

#include "compiler/import/onnx/onnx.h"
#include "compiler/interpreter/parallel.h"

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

std::vector<size_t> stage_starts(const Graph& graph) {
  std::vector<size_t> starts{0};
  const bool streams = std::ranges::any_of(graph.values, [](const Value& value) { return value.weights != nullptr; });
  const auto starts_stage = [&](ValueId id) {
    const Value& value = graph.values[id];
    return value.is_state || (value.weights && value.shape.size() == 2);
  };
  for (size_t position = 1; streams && position < graph.nodes.size(); ++position) {
    // A lookup is a stage of its own, so that only its rows are read.
    if (graph.nodes[position - 1].op == Op::kGather || std::ranges::any_of(graph.nodes[position].inputs, starts_stage))
      starts.push_back(position);
  }
  starts.push_back(graph.nodes.size());
  return starts;
}

}  // namespace

// Unoptimised: fusing gains little where most values are outputs, and x86's fused 8-bit kernels can saturate.
Interpreter::Interpreter(const Graph& graph, std::span<const Node> nodes, std::vector<ValueId> inputs,
                         std::vector<ValueId> outputs, bool is_threaded)
    : inputs_(std::move(inputs)), outputs_(std::move(outputs)), specs_(graph.specs(outputs_)) {
  for (const BoundedOutput& bounded : graph.bounded_outputs) {
    if (bounded.output < graph.outputs.size()) bounded_.insert(graph.values[graph.outputs[bounded.output]].name);
  }
  constexpr unsigned kMostThreads = 8;  // since dozens of interpreters may be alive
  const auto threads = static_cast<int>(std::min(std::thread::hardware_concurrency(), is_threaded ? kMostThreads : 1));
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

Interpreter::Interpreter(const Graph& graph, std::span<const Node> nodes, const std::function<bool(ValueId)>& is_output,
                         bool is_threaded)
    : Interpreter(graph, nodes, inputs_of(graph, nodes), outputs_of(nodes, is_output), is_threaded) {}

void Interpreter::run(std::span<const TensorView> inputs,
                      const std::function<void(std::span<const TensorView>)>& read) const {
  if (table_) return read(std::array{TensorView(table_->take(inputs[0].values<int32_t>()))});
  if (!session_) return read({});
  std::vector<TensorView> arguments(inputs.begin(), inputs.end());
  for (const Tensor& weights : weights_) arguments.emplace_back(weights);
  session_->run(arguments, [&](std::span<const TensorView> results) {
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].shape == specs_[i].shape) continue;
      if (bounded_.contains(specs_[i].name)) {
        fail("the output '{}' is {} here, which is over its bound of {}; raise --max-length", specs_[i].name,
             to_string(results[i].shape), to_string(specs_[i].shape));
      }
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

StagedRun::StagedRun(const Graph& graph, size_t method, const Samples& samples, const std::vector<ValueId>& wanted)
    : graph_(graph),
      method_(method),
      samples_(samples),
      fitting_(samples.fitting(method)),
      wanted_(wanted.begin(), wanted.end()),
      last_read_(graph.values.size()),
      starts_(stage_starts(graph)),
      live_(fitting_.size()) {
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    for (const ValueId id : graph.nodes[position].inputs) last_read_[id] = position;
  }
}

std::span<const Node> StagedRun::nodes() const {
  return std::span(graph_.nodes).subspan(starts_[stage_], starts_[stage_ + 1] - starts_[stage_]);
}

void StagedRun::run_sample(const Interpreter& interpreter, size_t number,
                           const std::function<void(const Seen&)>& visit) {
  const size_t end = starts_[stage_ + 1];
  Values& live = live_[number];
  Seen seen;
  if (stage_ == 0) {
    for (size_t i = 0; Tensor& tensor : samples_.inputs(fitting_[number], method_)) {
      const ValueId id = graph_.inputs[i++];
      const Tensor& input = live.emplace(id, std::move(tensor)).first->second;
      if (wanted_.contains(id)) seen[id] = input.values<float>();
    }
  }
  const std::vector inputs = map_to_vector(interpreter.inputs(), [&](ValueId id) { return TensorView(live.at(id)); });
  interpreter.run(inputs, [&](std::span<const TensorView> results) {
    for (size_t i = 0; i < results.size(); ++i) {
      const ValueId id = interpreter.outputs()[i];
      if (wanted_.contains(id)) seen[id] = results[i].values<float>();
      if (last_read_[id] >= end) live.emplace(id, results[i].copy());
    }
    visit(seen);
  });
  std::erase_if(live, [&](const auto& entry) { return last_read_[entry.first] < end || end == 0; });
}

void StagedRun::advance(const StageVisitor& visit, const std::function<void(size_t)>& show_progress) {
  const bool is_parallel = stage_ > 0 && fitting_.size() > 1;  // the first stage reads the samples
  const Interpreter interpreter(
      graph_, nodes(), [&](ValueId id) { return wanted_.contains(id) || last_read_[id] >= starts_[stage_ + 1]; },
      !is_parallel);
  const auto report = [&](size_t sample) { show_progress((stage_ * samples_.size() + sample) / (starts_.size() - 1)); };
  // Each visit waits for the one before. A sample that fails breaks its promise, and so ends the wait.
  std::vector<std::promise<void>> turns(fitting_.size());
  std::vector visited = map_to_vector(turns, &std::promise<void>::get_future);
  const auto run = [&](size_t number) {
    std::promise<void> turn = std::move(turns[number]);
    within(samples_.origin(fitting_[number]), [&] {
      run_sample(interpreter, number, [&](const Seen& seen) {
        if (is_parallel && seen.empty()) return;
        if (number > 0) visited[number - 1].get();
        visit(fitting_[number], method_, seen);
        turn.set_value();
      });
    });
  };
  if (is_parallel) {
    report(0);
    parallel_for(fitting_.size(), run);
  } else {
    for (size_t number = 0; number < fitting_.size(); ++number) {
      report(fitting_[number]);
      run(number);
    }
  }
  ++stage_;
}

void observe(std::span<const Graph> methods, const Samples& samples, const Observation& observation) {
  const size_t total = methods.size() * samples.size();
  for (size_t method = 0; method < methods.size(); ++method) {
    if (samples.fitting(method).empty()) continue;
    for (StagedRun run(methods[method], method, samples, observation.wanted(method)); !run.is_done();) {
      if (!run.nodes().empty()) observation.before_node(run.nodes().front(), run.live());
      run.advance(observation.visit, [&](size_t done) {
        samples.show_progress(observation.activity, method * samples.size() + done, total);
      });
    }
  }
  if (total > 0) samples.show_progress(observation.activity, total, total);
}

}  // namespace hexane
