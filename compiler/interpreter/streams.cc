#include "compiler/interpreter/streams.h"

#include <deque>

#include "compiler/interpreter/observe.h"

namespace hexane {

Streams::Streams(const Samples& steps, std::span<const Graph> methods) : steps_(steps) {
  std::deque<Interpreter> interpreters;
  for (const Graph& graph : methods)
    interpreters.emplace_back(graph, graph.nodes, graph.inputs, map_to_vector(graph.ties, &Tie::output));
  const Graph& first = methods.front();
  std::vector<Tensor> state;
  for (size_t step = 0; step < steps.size(); ++step) {
    show_progress("following the state", step, steps.size());
    if (!steps.follows(step)) {
      state = map_to_vector(
          first.ties, [&](Tie tie) { return Tensor(first.values[tie.input].type, first.values[tie.input].shape); });
    }
    std::map<size_t, Tensor>& by_position = states_.emplace_back();
    for (size_t i = 0; i < state.size(); ++i)
      by_position.emplace(position_in(first.inputs, first.ties[i].input), state[i]);
    size_t method = 0;
    while (!steps.fits(step, method)) ++method;
    state = within(origin(step), [&] { return ort::outputs_of(interpreters[method], inputs(step, method)); });
  }
  show_progress("following the state", steps.size(), steps.size());
}

std::vector<Tensor> Streams::inputs(size_t sample, size_t method) const {
  std::vector<Tensor> all = steps_.inputs(sample, method);
  for (const auto& [position, tensor] : states_[sample])
    all.insert(all.begin() + static_cast<ptrdiff_t>(position), tensor);
  return all;
}

}  // namespace hexane
