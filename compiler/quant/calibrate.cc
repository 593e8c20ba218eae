#include "compiler/quant/calibrate.h"

#include <cmath>

#include "compiler/formats/onnx/onnx.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

std::vector<ValueId> all_outputs(const Graph& graph) {
  std::vector<ValueId> ids;
  for (const Node& node : graph.nodes) ids.insert(ids.end(), node.outputs.begin(), node.outputs.end());
  return ids;
}

void add_channels(const Value& value, size_t axis, const Tensor& tensor, size_t sample, Statistics& statistics) {
  const wire::Layout layout = ops::split_at(value.shape, axis);
  std::vector<Moments>& channels = statistics.channels[{value.name, axis}];
  channels.resize(std::max<size_t>(channels.size(), layout.channels));
  for (size_t row = 0; row < size_t{layout.outer} * layout.channels; ++row) {
    channels[row % layout.channels].add(tensor.values<float>().subspan(row * layout.inner, layout.inner), sample);
  }
}

}  // namespace

void Moments::add(std::span<const float> values, size_t sample) {
  size_t nonzeros = 0;
  double total = 0;
  double squares = 0;
  float largest = peaks[sample % 2];
  for (const float value : values) {
    nonzeros += value != 0;
    total += value;
    squares += double{value} * value;
    largest = std::max(largest, std::abs(value));
  }
  count += static_cast<double>(values.size());
  nonzero += static_cast<double>(nonzeros);
  sum += total;
  sum_of_squares += squares;
  peaks[sample % 2] = largest;
  if (!std::isfinite(sum_of_squares))
    fail(
        "it has infinities or NaNs, which cannot be quantised; if the model makes them on purpose, use --quant fp16 or "
        "--engine cpu");
}

// Unoptimised, because fusing would gain nothing where every value is an output.
Calibrator::Calibrator(const Graph& graph, Pass pass)
    : graph_(graph),
      pass_(pass),
      computed_(all_outputs(graph)),
      session_(export_onnx(graph, graph.nodes, graph.inputs, computed_.empty() ? graph.inputs : computed_),
               {.optimise = false}) {}

void Calibrator::observe(std::span<const Tensor> inputs, size_t sample, Statistics& statistics) const {
  std::map<ValueId, const Tensor*> tensors;
  std::vector<const Tensor*> arguments;
  arguments.reserve(inputs.size());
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
    within(formatted("value '{}'", value.name), [&] {
      if (pass_ == Pass::kHistograms) statistics.histograms[value.name].add(tensor.values<float>());
      if (pass_ == Pass::kChannels && value.shape.size() > 1) add_channels(value, 1, tensor, sample, statistics);
    });
  }
  for (const Node& node : graph_.nodes) {
    const std::optional<Channels> channels = channels_of(graph_, node);
    if (pass_ == Pass::kChannels && channels && channels->input_axis != 1) {
      add_channels(graph_.values[node.inputs[0]], channels->input_axis, *tensors.at(node.inputs[0]), sample,
                   statistics);
    }
  }
}

}  // namespace hexane
