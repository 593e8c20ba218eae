#include "compiler/quant/quantiser.h"

#include <array>

#include "compiler/transforms/equalise.h"

namespace hexane {
namespace {

std::string describe_widths(const Graph& graph) {
  std::array<size_t, 2> activations{};
  std::array<size_t, 2> layers{};
  std::array<double, 2> macs{};
  for (const ValueId id : computed_values(graph)) {
    if (graph.values[id].encoding) ++activations[graph.values[id].encoding->bits > 8];
  }
  for (const Node& node : graph.nodes) {
    if (!node.quantised) continue;
    if (channels_of(graph, node)) ++layers[encoding_read(graph, node, 1).bits > 8];
    if (node.is_any({Op::kLSTM, Op::kGRU})) {
      ++layers[1];
      macs = {macs[0] + static_cast<double>(graph.macs(node)), macs[1] + 4 * static_cast<double>(graph.macs(node))};
      continue;
    }
    const auto bytes = [&](size_t i) {
      return graph.values[node.inputs[i]].encoding && encoding_read(graph, node, i).bits > 8 ? 2 : 1;
    };
    if (const auto count = static_cast<double>(graph.macs(node)); count > 0)
      macs = {macs[0] + count, macs[1] + count * bytes(0) * bytes(1)};
  }
  if (activations[1] + layers[1] == 0) return "8 bits throughout";
  return formatted("16 bits for {} of {} and the weights of {} of {}{}", activations[1],
                   plural(activations[0] + activations[1], "activation"), layers[1],
                   plural(layers[0] + layers[1], "layer"),
                   macs[0] > 0 ? formatted(" ({:.2f} times the byte products of 8a8w)", macs[1] / macs[0]) : "");
}

std::vector<std::string> describe_nodes(std::span<const Graph> methods, std::set<std::string> names) {
  std::vector<std::string> descriptions;
  for (const Graph& graph : methods) {
    for (const Node& node : graph.nodes) {
      if (names.erase(node.name) > 0) descriptions.push_back(node.description());
    }
  }
  return descriptions;
}

double share_of_macs(std::span<const Graph> methods, const std::set<std::string>& names) {
  double named = 0;
  double all = 1;
  for (const Graph& graph : methods) {
    for (const Node& node : graph.nodes) {
      all += static_cast<double>(graph.macs(node));
      if (names.contains(node.name)) named += static_cast<double>(graph.macs(node));
    }
  }
  return named / all;
}

// In dB. The fewer the samples, the less they say of other inputs.
double margin_for(size_t samples) { return std::clamp(96.0 / static_cast<double>(samples), kLeastMargin, 12.0); }

float norm_gain_scale(std::span<const float> gains) { return Histogram(gains).within().full_range(8).scale(); }

}  // namespace

Quantiser::Quantiser(std::vector<Graph> methods, std::span<const QuantHints> hints, std::vector<Gains> gains,
                     std::span<const Parts> parts, const SampleSplit& samples, Goal goal)
    : model_{std::move(methods), {hints.begin(), hints.end()}, std::move(gains), std::move(goal)},
      parts_(parts),
      samples_(samples) {
  for (Graph& graph : model_.methods) {
    for (Node& node : graph.nodes) {
      const Recipe* chosen = model_.goal.override_for(node.name);
      if (chosen != nullptr && !chosen->is_integer()) node.float_reason = "--quant-node keeps it in float";
    }
  }
  if (samples.fitted.size() == 0) return;
  const Recipe& recipe = model_.goal.recipe;
  equalise(model_.methods, Subset(samples.fitted, affordable(4e11, work_of(model_.methods), 8, 256)),
           {recipe.activation_bits, recipe.weight_bits, norm_gain_scale}, model_.gains);
  model_.statistics = calibrate(model_.methods, samples.fitted);
  for (size_t method = 0; method < parts.size(); ++method) {
    add_minimum_ranges(model_.methods[method], parts[method], model_.statistics, model_.hints[method]);
    // A detector's rare peaks are its detections. The search measures the coarser rounding, but seldom sees a clip.
    model_.hints[method].keeps_peaks = recipe.is_auto() && std::ranges::any_of(parts[method], &Part::is_probability);
  }
}

const Evaluator& Quantiser::evaluator() {
  if (!evaluator_) evaluator_.emplace(model_.methods, parts_, samples_.evaluated);
  return *evaluator_;
}

NoiseMeter Quantiser::simulate(const Quantised& quantised) const {
  return Evaluator(model_.methods, parts_, samples_.held_out).measure(quantised.methods);
}

Trial Quantiser::simulation(double engine_noise) {
  return [this, engine_noise](const Quantised& quantised) {
    NoiseEstimate estimate = evaluator().measure(quantised.methods).worst();
    estimate.noise += engine_noise;
    estimate.upper_bound += engine_noise;
    return estimate;
  };
}

Decision Quantiser::decide(const Capabilities& capabilities, const Trial& trial) {
  if (!model_.goal.recipe.is_auto()) return {Candidates(model_, capabilities).at({})};
  if (samples_.fitted.size() > 0) return search(capabilities, trial ? trial : simulation());
  const Candidates candidates(model_, capabilities);
  return {candidates.at(candidates.all_activations()),
          {},
          {"auto had nothing to calibrate: any encodings that the model has are kept, and other values have 16 bits"}};
}

Decision Quantiser::search(const Capabilities& capabilities, const Trial& trial) {
  // A few dB are not worth taking more of the multiplications than this off the NPU.
  constexpr double kSmallShare = 0.25;
  const Goal& goal = model_.goal;
  const double margin = margin_for(samples_.fitted.size() + samples_.held_out.size());
  const auto cheapest = [&](const std::set<std::string>& in_float) {
    Decision decision = cheapest_widths(Candidates(model_, capabilities, in_float), evaluator(), trial, margin);
    decision.notes = {"auto chose " + describe_widths(decision.quantised.methods.front())};
    return decision;
  };
  Decision integers = cheapest({});
  const double sqnr = to_decibels(integers.estimate.value().assured_noise());
  const bool is_usable = sqnr >= kLeastUsableSqnr;
  if (sqnr >= goal.target_sqnr || (!goal.may_use_float && is_usable)) return integers;

  complete_histograms(model_.methods, samples_.fitted, model_.statistics);
  const double work = work_of(model_.methods) * static_cast<double>(evaluator().samples().size());
  const std::set<std::string> in_float = fewest_float_nodes(
      model_, capabilities, trial, to_noise(goal.target_sqnr + kLeastMargin), affordable(1e12, work, 40, 400));
  const std::vector<std::string> wanted_in_float = describe_nodes(model_.methods, in_float);
  if (in_float.empty() || (is_usable && share_of_macs(model_.methods, in_float) > kSmallShare)) return integers;
  if (!goal.may_use_float) {
    integers.wanted_in_float = wanted_in_float;
    return integers;
  }

  Decision mixed = cheapest(in_float);
  // Where a few samples amplify any error, a set of nodes can pass its trial by chance.
  if (is_usable && to_decibels(mixed.estimate.value().assured_noise()) < goal.target_sqnr) return integers;
  mixed.notes.push_back(formatted("auto keeps {} in float, since integers alone give {:.1f} dB: {}",
                                  plural(wanted_in_float.size(), "node"), sqnr, abridged(wanted_in_float)));
  return mixed;
}

std::string abridged(std::span<const std::string> nodes) {
  constexpr size_t kShown = 8;
  if (nodes.size() <= kShown) return join(nodes);
  return formatted("{} and {} more", join(nodes.first(kShown)), nodes.size() - kShown);
}

}  // namespace hexane
