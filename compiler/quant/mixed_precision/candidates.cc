#include "compiler/quant/mixed_precision/candidates.h"

#include "compiler/quant/mixed_precision/noise.h"

namespace hexane {
namespace {

// The noise is low, since hundreds of values may each add this much. It is lower still with 16-bit weights.
HarmlessNoise usual_harmless(const Calibrated& model, const Capabilities& capabilities) {
  HarmlessNoise harmless{
      to_noise(std::max(model.goal.recipe.weight_bits == 16 ? 80.0 : 70.0, model.goal.target_sqnr + 35))};
  if (capabilities.multiplier_bits == 0) return harmless;
  // A model's own scales cannot make the multiplier exact, and its error grows with the output's range.
  for (const Graph& graph : model.methods) {
    for (const Node& node : graph.nodes) {
      if (channels_of(graph, node) && graph.values[node.inputs[1]].qdq)
        harmless.by_name[graph.values[node.outputs[0]].name] = 0;
    }
  }
  return harmless;
}

}  // namespace

Candidates::Candidates(Calibrated& model, const Capabilities& capabilities, const std::set<std::string>& in_float)
    : model_(model), capabilities_(capabilities), methods_(model.methods) {
  for (Graph& graph : methods_) {
    for (Node& node : graph.nodes) {
      if (in_float.contains(node.name)) node.float_reason = "auto keeps it in float, since 16 bits lose too much there";
    }
    ranges_.emplace_back(graph, model.hints[ranges_.size()], model.statistics, usual_harmless(model, capabilities));
  }
}

void Candidates::share_headroom(std::span<const Promotion> promotions) {
  constexpr double kBelowTarget = 8;   // dB, for all the values together
  constexpr double kMostFactor = 100;  // since a few samples may miss that a value matters
  const auto is_value = [](const Promotion& promotion) { return promotion.widening.weights.empty(); };
  const double share =
      to_noise(goal().target_sqnr + kBelowTarget) / static_cast<double>(std::ranges::count_if(promotions, is_value));
  HarmlessNoise harmless = usual_harmless(model_, capabilities_);
  for (const Promotion& promotion : promotions) {
    if (!is_value(promotion) || promotion.sensitivity == 0) continue;
    for (const std::string& name : promotion.widening.values)
      harmless.by_name.emplace(name, std::min(share / promotion.sensitivity, kMostFactor * harmless.usual));
  }
  for (Ranges& ranges : ranges_) ranges.set_harmless(harmless);
}

void Candidates::drop_headroom() {
  for (Ranges& ranges : ranges_) ranges.set_harmless({0});
}

Widening Candidates::all_activations() const {
  Widening all;
  for (const Graph& graph : methods_)
    std::ranges::transform(graph.values, std::inserter(all.values, all.values.end()), &Value::name);
  return all;
}

Widening Candidates::everything() const {
  Widening all = all_activations();
  for (const Graph& graph : methods_) {
    for (const Node& node : graph.nodes) {
      if (capabilities_.wide_weights || !channels_of(graph, node)) all.weights.insert(node.name);
    }
  }
  return all;
}

Encoded Candidates::method_at(size_t method, const Widening& widening) const {
  const Ranges& ranges = ranges_[method];
  return encode(ranges, Widths(ranges.graph(), ranges.flow(), ranges.hints(), goal(), widening, capabilities_),
                capabilities_, model_.rounder);
}

Quantised Candidates::at(const Widening& widening) const {
  Quantised result{methods_, {}, model_.gains, {}};
  for (size_t method = 0; method < methods_.size(); ++method) {
    Encoded encoded = method_at(method, widening);
    result.methods.push_back(std::move(encoded.graph));
    result.clamp_ranges.push_back(std::move(encoded.clamp_ranges));
  }
  return result;
}

}  // namespace hexane
