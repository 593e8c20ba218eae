#include "compiler/quant/mixed_precision/float_search.h"

#include "runtime/base/log.h"

namespace hexane {
namespace {

// In the order that they run in. The model's own encodings and the user's recipes are not auto's to change.
std::vector<std::string> free_nodes(const Calibrated& model) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const Graph& graph : model.methods) {
    for (const Node& node : graph.nodes) {
      const bool is_given =
          graph.values[node.outputs[0]].qdq || (channels_of(graph, node) && graph.values[node.inputs[1]].qdq);
      const bool is_free = !is_given && model.goal.override_for(node.name) == nullptr;
      if (is_free && !activations_of(graph, node).empty() && seen.insert(node.name).second) names.push_back(node.name);
    }
  }
  return names;
}

}  // namespace

// It starts with every node in float, and quantises ever shorter runs of them. A run may take up only half of the noise
// that is still allowed, lest one that nearly fails leave nothing for the harmless runs after it.
std::set<std::string> fewest_float_nodes(Calibrated& model, const Capabilities& capabilities, const Trial& trial,
                                         double allowed, size_t most_trials) {
  const auto noise_with = [&](const std::set<std::string>& in_float) {
    const Candidates candidates(model, capabilities, in_float);
    const double noise = trial(candidates.at(candidates.everything())).assured_noise();
    log::debug("with {} in float: {:.2f} dB", plural(in_float.size(), "node"), to_decibels(noise));
    return noise;
  };
  const std::vector<std::string> names = free_nodes(model);
  std::set<std::string> in_float(names.begin(), names.end());
  double noise = noise_with(in_float);
  if (noise > allowed) return {};

  std::deque<std::span<const std::string>> runs;
  const auto halve = [&](std::span<const std::string> run) {
    if (run.size() > 1) runs.insert(runs.end(), {run.first(run.size() / 2), run.subspan(run.size() / 2)});
  };
  halve(names);
  for (size_t trials = 0; !runs.empty() && trials < most_trials; ++trials, runs.pop_front()) {
    const std::span run = runs.front();
    std::set<std::string> fewer = in_float;
    for (const std::string& name : run) fewer.erase(name);
    if (const double more = noise_with(fewer); more <= (run.size() > 1 ? (noise + allowed) / 2 : allowed)) {
      in_float = std::move(fewer);
      noise = more;
    } else {
      halve(run);
    }
  }
  return in_float;
}

}  // namespace hexane
