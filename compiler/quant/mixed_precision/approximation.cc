#include "compiler/quant/mixed_precision/approximation.h"

#include <numeric>

#include "compiler/quant/mixed_precision/noise.h"

namespace hexane {
namespace {

// As a share of the energy of the node's output. The weights' own noise is no guide, since GPTQ cancels most of that.
double relative_noise(const Graph& graph, const Node& node, const Ranges& ranges) {
  constexpr double kByteVariance = 256.0 * 256 / 12;
  const ValueId output = node.outputs[0];
  const double products =
      static_cast<double>(graph.macs(node)) / static_cast<double>(element_count(graph.values[output].shape));
  const auto& scales = encoding_read(graph, node, 1).scales;
  const double of_weights = kByteVariance * std::inner_product(scales.begin(), scales.end(), scales.begin(), 0.0) /
                            static_cast<double>(scales.size());
  const double of_input = kByteVariance * std::pow(encoding_read(graph, node, 0).scale(), 2);
  return ranges.relative_error(output, products * of_weights * of_input);
}

}  // namespace

void allow_approximation(Quantised& quantised, const Candidates& candidates, std::span<const Promotion> promotions) {
  constexpr double kBelowTarget = 13;  // dB, for all of a method's layers together
  std::map<std::string, double> sensitivities;
  for (const Promotion& promotion : promotions) {
    for (const std::string& name : promotion.widening.weights) sensitivities[name] = promotion.sensitivity;
  }
  for (size_t method = 0; method < quantised.methods.size(); ++method) {
    Graph& graph = quantised.methods[method];
    std::multimap<double, Node*> by_noise;
    for (Node& node : graph.nodes) {
      if (node.quantised && sensitivities.contains(node.name) && channels_of(graph, node))
        by_noise.emplace(sensitivities[node.name] * relative_noise(graph, node, candidates.ranges(method)), &node);
    }
    double left = to_noise(candidates.goal().target_sqnr + kBelowTarget);
    for (const auto& [noise, node] : by_noise) {
      left -= noise;
      node->approximate = left > 0;
    }
  }
}

}  // namespace hexane
