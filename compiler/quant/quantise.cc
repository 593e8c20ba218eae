#include "compiler/quant/quantise.h"

#include <cmath>
#include <ranges>

#include "runtime/base/error.h"
#include "runtime/base/quantisation.h"

namespace hexane {
namespace {

constexpr int kActivationBits = 8;
constexpr double kLargestWeight = 127;
constexpr double kLargestActivation = 255;

// The values whose extremes reach the model's outputs unchanged.
std::vector<bool> find_results(const Graph& graph) {
  std::vector<bool> result(graph.values.size());
  for (const ValueId id : graph.outputs) result[id] = true;
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (node.selects() && result[node.outputs[0]]) result[node.inputs[0]] = true;
  }
  return result;
}

void encode_activations(Graph& graph, const Statistics& statistics) {
  const std::vector<bool> is_result = find_results(graph);
  const auto encode = [&](ValueId id) {
    Value& value = graph.values[id];
    if (value.type != DataType::kFloat32) return;
    // A result's largest values are its answer, such as the top class, so they are never clipped.
    const Histogram& histogram = statistics.histograms.at(value.name);
    value.encoding = is_result[id] ? histogram.full_range(kActivationBits) : histogram.least_error(kActivationBits);
  };
  std::ranges::for_each(graph.inputs, encode);
  for (const Node& node : graph.nodes) {
    if (node.selects()) {
      graph.values[node.outputs[0]].encoding = graph.values[node.inputs[0]].encoding;
    } else {
      std::ranges::for_each(node.outputs, encode);
    }
  }
}

// The scale that fits the weights in 8 bits, or a coarser one if the sum could otherwise overflow, as it can where
// batch norm has left a channel tiny weights and an ordinary bias.
float channel_scale(std::span<const float> weights, float bias, double input_scale) {
  constexpr double kSumLimit = 1 << 30;  // half of the range: rounding and bias correction need some room
  constexpr double kSmallestScale = 1e-20;
  double largest = 0;
  double total = 0;
  for (const float weight : weights) {
    largest = std::max<double>(largest, std::abs(weight));
    total += std::abs(weight);
  }
  const double largest_sum = total * kLargestActivation + std::abs(bias) / input_scale;
  const double scale = std::max({largest / kLargestWeight, largest_sum / kSumLimit, kSmallestScale});
  if (!std::isfinite(largest_sum) || scale > std::numeric_limits<float>::max())
    fail("its weights have infinities or NaNs");
  return static_cast<float>(scale);
}

std::vector<double> means_of(const Value& value, size_t axis, const Statistics& statistics) {
  std::vector<double> means;
  for (const Moments& channel : statistics.channels.at({value.name, axis})) {
    means.push_back(channel.mean() / (value.gains.empty() ? 1 : value.gains[means.size()]));
  }
  return means;
}

void quantise_weights(Graph& graph, Node& node, const Channels& channels, const Statistics& statistics) {
  const std::vector<double> input_means = means_of(graph.values[node.inputs[0]], channels.input_axis, statistics);
  const Tensor& weights = *graph.values[node.inputs[1]].constant;
  const Tensor& biases = *graph.values[node.inputs[2]].constant;
  const float input_scale = graph.values[node.inputs[0]].encoding->scale();
  const size_t outputs = channels.output.channels;
  const size_t row = channels.row;
  const auto* conv = std::get_if<ops::Conv>(&node.op);
  const std::vector<double> coverage =
      conv != nullptr ? conv->window.coverage(graph.values[node.inputs[0]].shape) : std::vector{1.0};

  Tensor new_weights(DataType::kInt8, weights.shape());
  Tensor new_biases(DataType::kInt32, biases.shape());
  Encoding weight_encoding{.scales = {}, .bits = 8};
  Encoding bias_encoding{.scales = {}, .bits = 32};
  for (size_t output = 0; output < outputs; ++output) {
    const std::span source = weights.values<float>().subspan(output * row, row);
    double bias = biases.values<float>()[output];
    const double scale =
        weight_encoding.scales.emplace_back(channel_scale(source, static_cast<float>(bias), input_scale));
    channels.for_each_weight(output, [&](size_t index, size_t input) {
      const double weight = weights.values<float>()[index];
      const double steps = std::clamp(std::nearbyint(weight / scale), -kLargestWeight, kLargestWeight);
      new_weights.values<int8_t>()[index] = static_cast<int8_t>(steps);
      // Rounding a weight shifts the output's mean, and the bias shifts it back.
      bias += (weight - steps * scale) * input_means[input] * coverage[index % coverage.size()];
    });
    const double unit = bias_encoding.scales.emplace_back(static_cast<float>(scale * input_scale));
    new_biases.values<int32_t>()[output] =
        static_cast<int32_t>(std::clamp<double>(std::nearbyint(bias / unit), INT32_MIN, INT32_MAX));
  }
  graph.replace_weights(node, std::move(new_weights), std::move(new_biases));
  graph.values[node.inputs[1]].encoding = std::move(weight_encoding);
  graph.values[node.inputs[2]].encoding = std::move(bias_encoding);
}

// Constants that stand where an activation could.
void quantise_operands(Graph& graph, Node& node) {
  for (ValueId& id : node.inputs) {
    const std::shared_ptr<const Tensor> constant = graph.values[id].constant;
    if (!constant) continue;
    Histogram histogram;
    histogram.add(constant->values<float>());
    const Encoding encoding = histogram.full_range(kActivationBits);
    Tensor stored(DataType::kUint8, constant->shape());
    std::ranges::transform(constant->values<float>(), stored.values<uint8_t>().begin(),
                           [&](float value) { return quantise_uint8(value, encoding.scale(), encoding.zero_point); });
    id = graph.add_constant(node.name + "/operand", std::move(stored));
    graph.values[id].encoding = encoding;
  }
}

}  // namespace

void quantise(Graph& graph, const Statistics& statistics) {
  encode_activations(graph, statistics);
  for (Node& node : graph.nodes) {
    within(node.description(), [&] {
      if (const std::optional<Channels> channels = channels_of(graph, node)) {
        quantise_weights(graph, node, *channels, statistics);
      } else if (!std::holds_alternative<ops::Foreign>(node.op)) {
        quantise_operands(graph, node);
      }
    });
  }
}

}  // namespace hexane
