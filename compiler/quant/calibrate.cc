#include "compiler/quant/calibrate.h"

#include <numeric>

#include "compiler/formats/onnx/onnx.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

std::vector<ValueId> all_outputs(const Graph& graph) {
  std::vector<ValueId> ids;
  for (const Node& node : graph.nodes) ids.insert(ids.end(), node.outputs.begin(), node.outputs.end());
  return ids;
}

void accumulate(std::span<const float> values, wire::Layout layout, ChannelMeans& means) {
  means.sums.resize(layout.channels);
  means.count += layout.pixels();
  for (size_t row = 0; row < size_t{layout.outer} * layout.channels; ++row) {
    const std::span run = values.subspan(row * layout.inner, layout.inner);
    means.sums[row % layout.channels] += std::reduce(run.begin(), run.end(), 0.0);
  }
}

}  // namespace

// Unoptimised, because fusing would gain nothing where every value is an output.
Calibrator::Calibrator(const Graph& graph)
    : graph_(graph),
      computed_(all_outputs(graph)),
      session_(export_onnx(graph, graph.nodes, graph.inputs, computed_.empty() ? graph.inputs : computed_),
               {.optimise = false}) {}

void Calibrator::observe(std::span<const Tensor> inputs, Statistics& statistics) const {
  std::map<ValueId, const Tensor*> tensors;
  std::vector<const Tensor*> arguments;
  for (size_t i = 0; i < inputs.size(); ++i) arguments.push_back(tensors[graph_.inputs[i]] = &inputs[i]);
  const std::vector<Tensor> results = session_.run(arguments);
  for (size_t i = 0; i < computed_.size(); ++i) tensors[computed_[i]] = &results[i];

  for (const auto& entry : tensors) {
    const Value& value = graph_.values[entry.first];
    const Tensor& tensor = *entry.second;
    if (tensor.shape() != value.shape) {
      fail("ONNX Runtime makes '{}' {}, where ONNX's rules give {}", value.name, to_string(tensor.shape()),
           to_string(value.shape));
    }
    if (value.type != DataType::kFloat32) continue;
    within(formatted("value '{}'", value.name), [&] { statistics.values[value.name].add(tensor.values<float>()); });
  }
  for (const Node& node : graph_.nodes) {
    if (const std::optional<Channels> channels = channels_of(graph_, node)) {
      accumulate(tensors.at(node.inputs[0])->values<float>(), channels->input, statistics.inputs_of_nodes[node.name]);
    }
  }
}

}  // namespace hexane
