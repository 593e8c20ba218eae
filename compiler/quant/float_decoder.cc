#include "compiler/quant/float_decoder.h"

#include "compiler/quant/observe.h"

namespace hexane {

void run_in_float(const Decoder& decoder, size_t position, std::span<LiveValues> texts, std::optional<Tensor> matrix) {
  const Graph& graph = decoder.graph();
  const Node& node = graph.nodes[position];
  LiveValues weights;
  if (matrix) weights.emplace(node.inputs[node.type() == "Gather" ? 0 : 1], std::move(*matrix));
  std::vector<ValueId> inputs;
  for (const ValueId id : node.inputs) {
    if (!graph.values[id].constant) inputs.push_back(id);
    if (decoder.weights().contains(id) && !weights.contains(id)) weights.emplace(id, decoder.load(id));
  }

  const Runner runner(graph, {&node, 1}, inputs, node.outputs);
  for (LiveValues& live : texts) {
    std::vector<ort::View> views;
    views.reserve(inputs.size());
    for (const ValueId id : inputs) views.emplace_back((weights.contains(id) ? weights : live).at(id));
    runner.run(views, [&](std::span<const ort::View> results) {
      for (size_t i = 0; i < results.size(); ++i) live.insert_or_assign(node.outputs[i], results[i].copy());
    });
  }

  for (const ValueId id : inputs) {
    const auto reads = [&](const Node& later) { return std::ranges::count(later.inputs, id) > 0; };
    if (std::ranges::any_of(std::span(graph.nodes).subspan(position + 1), reads)) continue;
    for (LiveValues& live : texts) live.erase(id);
  }
}

}  // namespace hexane
