#include "compiler/interpreter/streams.h"

#include <deque>

#include "compiler/interpreter/observe.h"
#include "runtime/base/log.h"
#include "runtime/package/ranges.h"

namespace hexane {
namespace {

using States = std::map<size_t, Tensor>;

// No range that such samples show will hold a state that goes on growing, as a counter does.
void note_growth(std::span<const States> sequence, const Graph& graph) {
  constexpr size_t kFewestSteps = 16;
  constexpr double kGrowth = 1.8;  // over the second half
  if (sequence.size() < kFewestSteps) return;
  for (const auto& [position, last] : sequence.back()) {
    double earlier = 0;
    for (const States& states : sequence.first(sequence.size() / 2))
      earlier = std::max(earlier, extent_of(states.at(position)).finite.peak());
    if (const double peak = extent_of(last).finite.peak(); earlier > 0 && peak > kGrowth * earlier) {
      log::note(
          "the state '{}' is still growing at {:.4g} when the longest sequence ends, so a longer stream may be "
          "clipped; calibrate on a sequence as long as any in use",
          graph.values[graph.inputs[position]].name, peak);
    }
  }
}

}  // namespace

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

void Streams::note_growing_states(const Graph& graph) const {
  std::span<const States> longest;
  for (const std::vector<size_t>& steps : sequences()) {
    if (steps.size() > longest.size()) longest = std::span(states_).subspan(steps.front(), steps.size());
  }
  note_growth(longest, graph);
}

std::vector<Tensor> Streams::inputs(size_t sample, size_t method) const {
  std::vector<Tensor> all = steps_.inputs(sample, method);
  for (const auto& [position, tensor] : states_[sample])
    all.insert(all.begin() + static_cast<ptrdiff_t>(position), tensor);
  return all;
}

}  // namespace hexane
