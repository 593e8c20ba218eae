#include "compiler/quant/candidates.h"

namespace hexane {

Candidates::Candidates(Calibrated& model, const Abilities& abilities, const std::set<std::string>& in_float)
    : model_(model), abilities_(abilities), methods_(model.methods) {
  for (Graph& graph : methods_) {
    for (Node& node : graph.nodes) {
      if (in_float.contains(node.name)) node.float_reason = "auto keeps it in float, since 16 bits lose too much there";
    }
    ranges_.emplace_back(graph, model.statistics);
  }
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
      if (abilities_.wide_weights || !channels_of(graph, node)) all.weights.insert(node.name);
    }
  }
  return all;
}

Encoded Candidates::method_at(size_t method, const Widening& widening) const {
  const Ranges& ranges = ranges_[method];
  return encode(ranges, Widths(ranges.graph(), ranges.flow(), goal(), widening, abilities_), abilities_,
                model_.rounder);
}

Quantised Candidates::at(const Widening& widening) const {
  Quantised result{methods_, {}};
  for (size_t method = 0; method < methods_.size(); ++method)
    result.methods.push_back(method_at(method, widening).graph);
  return result;
}

}  // namespace hexane
