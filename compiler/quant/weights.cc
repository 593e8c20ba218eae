#include "compiler/quant/weights.h"

#include <cmath>

#include "compiler/graph/arrays.h"
#include "compiler/quant/flow.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

double steps_of(double weight, double scale, double largest) {
  return std::clamp(std::nearbyint(weight / scale), -largest, largest);
}

// With few levels, clipping the largest weights is worth a finer step for the rest.
double least_error_scale(std::span<const float> weights, double full_scale, double largest_step) {
  const auto error = [&](double scale) {
    double total = 0;
    for (const float weight : weights) total += std::pow(weight - scale * steps_of(weight, scale, largest_step), 2);
    return total;
  };
  double best = full_scale;
  double least = error(best);
  for (int twentieths = 19; twentieths >= 8; --twentieths) {
    const double scale = full_scale * twentieths / 20;
    if (const double candidate = error(scale); candidate < least) {
      least = candidate;
      best = scale;
    }
  }
  return best;
}

// The scale that suits the weights, or a coarser one if the sum could otherwise overflow, as it can where batch norm
// has left a channel tiny weights and an ordinary bias.
double channel_scale(std::span<const float> weights, double bias, double input_scale, const Recipe& recipe) {
  constexpr double kSumLimit = 1 << 30;  // half of the range: rounding and bias correction need some room
  constexpr double kSmallestScale = 1e-20;
  double largest = 0;
  double total = 0;
  for (const float weight : weights) {
    largest = std::max<double>(largest, std::abs(weight));
    total += std::abs(weight);
  }
  if (!std::isfinite(total + bias)) fail("its weights have infinities or NaNs");
  const double largest_step = std::min((1 << (recipe.weight_bits - 1)) - 1, 32639);
  double scale = std::max(largest / largest_step, kSmallestScale);
  if (recipe.weight_bits < 8) scale = least_error_scale(weights, scale, largest_step);
  // Engines sum 16-bit activations more widely, so then only the bias has to fit.
  const double largest_sum = (recipe.activation_bits == 8 ? total * 255 : 0) + std::abs(bias) / input_scale;
  return std::max(scale, largest_sum / kSumLimit);
}

// The next scale up at which `scale * factor` lies just above a number of `bits` significant bits.
double with_exact_multiplier(double scale, double factor, int bits) {
  int exponent = 0;
  const double mantissa = std::ceil(std::ldexp(std::frexp(scale * factor, &exponent), bits));
  return std::ldexp(mantissa, exponent - bits) * (1 + 0x1p-18) / factor;
}

std::vector<double> means_of(const Value& value, size_t axis, const Statistics& statistics) {
  std::vector<double> means;
  for (const Moments& channel : statistics.channels.at({value.name, axis})) {
    means.push_back(channel.mean() / (value.gains.empty() ? 1 : value.gains[means.size()]));
  }
  return means;
}

}  // namespace

int32_t quantise_bias(double bias, double scale) {
  return static_cast<int32_t>(std::clamp<double>(std::nearbyint(bias / scale), INT32_MIN, INT32_MAX));
}

void quantise_weights(Graph& graph, Node& node, const Statistics& statistics, int bits, const Abilities& abilities) {
  const Recipe recipe{"", encoding_read(graph, node, 0).bits, bits};
  const Channels channels = *channels_of(graph, node);
  const Value& input = graph.values[node.inputs[0]];
  const Tensor& weights = *graph.values[node.inputs[1]].constant;
  const Tensor& biases = *graph.values[node.inputs[2]].constant;
  const double input_scale = encoding_read(graph, node, 0).scale();
  const double output_scale = graph.values[node.outputs[0]].encoding->scale();
  const double largest_step = std::min((1 << (recipe.weight_bits - 1)) - 1, 32639);
  const std::vector<double> input_means = means_of(input, channels.input_axis, statistics);
  const auto* conv = std::get_if<ops::Conv>(&node.op);
  const std::vector<double> coverage = conv != nullptr ? conv->window.coverage(input.shape) : std::vector{1.0};

  Tensor new_weights(bits > 8 ? DataType::kInt16 : DataType::kInt8, weights.shape());
  Tensor new_biases(DataType::kInt32, biases.shape());
  Encoding weight_encoding{.scales = {}, .bits = recipe.weight_bits, .is_signed = true};
  Encoding bias_encoding{.scales = {}, .bits = 32, .is_signed = true};
  for (size_t output = 0; output < channels.output.channels; ++output) {
    double bias = biases.values<float>()[output];
    double scale =
        channel_scale(weights.values<float>().subspan(output * channels.row, channels.row), bias, input_scale, recipe);
    if (recipe.activation_bits > 8 && abilities.multiplier_bits > 0)
      scale = with_exact_multiplier(scale, input_scale / output_scale, abilities.multiplier_bits);
    if (scale > std::numeric_limits<float>::max()) fail("its weights or bias are too large to quantise");
    scale = weight_encoding.scales.emplace_back(static_cast<float>(scale));

    channels.for_each_weight(output, [&](size_t index, size_t channel) {
      const double weight = weights.values<float>()[index];
      const double steps = steps_of(weight, scale, largest_step);
      if (bits > 8)
        new_weights.values<int16_t>()[index] = static_cast<int16_t>(steps);
      else
        new_weights.values<int8_t>()[index] = static_cast<int8_t>(steps);
      // Rounding a weight shifts the output's mean, and the bias shifts it back.
      bias += (weight - steps * scale) * input_means[channel] * coverage[index % coverage.size()];
    });
    new_biases.values<int32_t>()[output] =
        quantise_bias(bias, bias_encoding.scales.emplace_back(static_cast<float>(scale * input_scale)));
  }
  graph.replace_weights(node, std::move(new_weights), std::move(new_biases));
  graph.values[node.inputs[1]].encoding = std::move(weight_encoding);
  graph.values[node.inputs[2]].encoding = std::move(bias_encoding);
}

}  // namespace hexane
