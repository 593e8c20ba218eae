#include "compiler/quant/weights/weights.h"

#include <cmath>

#include "compiler/quant/analysis/flow.h"
#include "compiler/quant/weights/im2col.h"
#include "compiler/quant/weights/matrix.h"
#include "runtime/base/arrays.h"
#include "runtime/base/error.h"

namespace hexane {
namespace {

// The largest 16-bit weight. It is 127 * 256 + 127, so that engines can split weights into two signed bytes.
constexpr int kLargestWideWeight = 32639;

float largest_step(int bits) { return static_cast<float>(std::min((1 << (bits - 1)) - 1, kLargestWideWeight)); }

// The scale that suits the weights, or a coarser one if the sum could otherwise overflow, as it can where batch norm
// has left a channel tiny weights and an ordinary bias.
double channel_scale(std::span<const float> weights, double bias, const Encoding& input, int bits, bool in_32_bits) {
  constexpr double kSumLimit = 1 << 30;  // half of the range: rounding and bias correction need some room
  constexpr double kSmallestScale = 1e-20;
  int32_t largest = 0;
  double total = 0;
#pragma omp simd reduction(max : largest) reduction(+ : total)
  for (size_t i = 0; i < weights.size(); ++i) {  // NOLINT(modernize-loop-convert): GCC's omp simd needs an index
    const float weight = weights[i];
    largest = std::max(largest, magnitude_bits(weight));
    total += std::abs(weight);
  }

  double scale = std::max(double{std::bit_cast<float>(largest)} / largest_step(bits), kSmallestScale);
  if (bits < 8) scale = least_error_scale(weights, scale, -largest_step(bits), largest_step(bits));
  // Where an engine sums more widely, only the bias has to fit.
  const int reach = input.bits == 8 ? 255 : std::max(input.zero_point, UINT16_MAX - input.zero_point);
  const double largest_sum = (in_32_bits ? total * reach : 0) + std::abs(bias) / input.scale();
  return std::max(scale, largest_sum / kSumLimit);
}

Encoding chosen_encoding(const Graph& graph, const Node& node, int bits, const Capabilities& capabilities) {
  const Encoding& input = encoding_read(graph, node, 0);
  const double output_scale = graph.values[node.outputs[0]].encoding->scale();
  const std::span weights = graph.values[node.inputs[1]].constant->values<float>();
  const Channels channels = *channels_of(graph, node);
  const size_t row = channels.row;
  const bool in_32_bits = input.bits == 8 || (capabilities.narrow_depthwise && channels.is_depthwise() && row <= 128);
  const int multiplier_bits = capabilities.multiplier_bits;
  Encoding encoding{.scales = {}, .bits = bits, .is_signed = true};
  for (const float bias : graph.values[node.inputs[2]].constant->values<float>()) {
    double scale = channel_scale(weights.subspan(encoding.scales.size() * row, row), bias, input, bits, in_32_bits);
    if (multiplier_bits > 0 && input.bits > 8)
      scale = with_exact_multiplier(scale, input.scale() / output_scale, multiplier_bits);
    if (scale > std::numeric_limits<float>::max()) fail("its weights or bias are too large to quantise");
    encoding.scales.push_back(static_cast<float>(scale));
  }
  return encoding;
}

// The model's own scales, in as many bits as its weights need once they have no zero point. None if 16 are too few.
std::optional<Encoding> qdq_encoding(const Value& weights) {
  if (!weights.qdq) return std::nullopt;
  Encoding encoding{.scales = weights.qdq->scales, .is_signed = true};
  encoding.scales.resize(weights.shape[0], weights.qdq->scale());
  const std::span values = weights.constant->values<float>();
  Interval steps{0, 0};
  for (size_t i = 0; i < values.size(); ++i) {
    const float step = values[i] / encoding.scales[i / (values.size() / encoding.scales.size())];
    steps = {std::min(steps.low, step), std::max(steps.high, step)};
  }
  for (const int bits : {4, 8, 16}) {
    const float largest = largest_step(encoding.bits = bits);
    if (bits >= weights.qdq->bits && steps.high < largest + 0.5F && steps.low > -largest - (bits < 16 ? 1.5F : 0.5F))
      return encoding;
  }
  return std::nullopt;
}

// A bias has 32 bits, in steps of the input times steps of the weights. A channel whose bias is too large for that gets
// coarser steps, which moves each of its products by under 2^-14 of the bias.
void coarsen_for_biases(const Graph& graph, const Node& node, Encoding& weights) {
  const double input_scale = encoding_read(graph, node, 0).scale();
  for (size_t output = 0; const float bias : graph.values[node.inputs[2]].constant->values<float>()) {
    float& scale = weights.scales[output++];
    const double steps = std::abs(bias) / input_scale / scale;
    if (steps > INT32_MAX) scale = static_cast<float>(scale * steps * 0x1p-30);
    if (!std::isfinite(scale)) fail("its bias of {} is too large to quantise", bias);
  }
}

}  // namespace

int32_t quantise_bias(double bias, double scale) {
  return static_cast<int32_t>(std::clamp<double>(std::nearbyint(bias / scale), INT32_MIN, INT32_MAX));
}

const WeightRounder::Rounded& WeightRounder::rounded(const Graph& graph, const Node& node, const Encoding& encoding) {
  const Value& weights = graph.values[node.inputs[1]];
  const Im2col im2col(graph, node);
  const auto [entry, is_new] =
      results_.try_emplace(formatted("{} {} {} {} {}", hash(weights.constant->bytes()), hash(bytes_of(encoding.scales)),
                                     encoding.bits, weights.qdq.has_value(), im2col.key()));
  Rounded& result = entry->second;
  if (!is_new) return result;

  Tensor steps = *weights.constant;
  const size_t row = im2col.channels().row;
  for (size_t output = 0; output < encoding.scales.size(); ++output) {
    for (float& weight : steps.values<float>().subspan(output * row, row)) weight /= encoding.scales[output];
  }
  const float largest = largest_step(encoding.bits);
  const float least = weights.qdq && encoding.bits < 16 ? -largest - 1 : -largest;
  const auto hessian = statistics_.hessians.find(im2col.key());
  const bool has_hessian = hessian != statistics_.hessians.end() && !weights.qdq;
  result.errors = round_weights(steps.values<float>(), row, {least, largest}, has_hessian ? &hessian->second : nullptr);
  result.errors.resize(encoding.scales.size());
  result.steps = std::make_shared<Tensor>(encoding.bits > 8 ? mapped<int16_t>(steps, DataType::kInt16, std::identity())
                                                            : mapped<int8_t>(steps, DataType::kInt8, std::identity()));
  return result;
}

double WeightRounder::quantise(Graph& graph, Node& node, int bits, const Capabilities& capabilities) {
  const Value& weights = graph.values[node.inputs[1]];
  const std::optional<Encoding> own = qdq_encoding(weights);
  Encoding encoding = own ? *own : chosen_encoding(graph, node, weights.qdq ? 16 : bits, capabilities);
  if (own) coarsen_for_biases(graph, node, encoding);
  const Rounded& result = rounded(graph, node, encoding);

  const Tensor& biases = *graph.values[node.inputs[2]].constant;
  Tensor new_biases(DataType::kInt32, biases.shape());
  Encoding bias_encoding{.scales = {}, .bits = 32, .is_signed = true};
  double variance = 0;
  for (size_t output = 0; output < encoding.scales.size(); ++output) {
    const double scale = encoding.scales[output];
    const double bias = biases.values<float>()[output] + result.errors[output].mean * scale;
    const float unit =
        bias_encoding.scales.emplace_back(static_cast<float>(scale * encoding_read(graph, node, 0).scale()));
    new_biases.values<int32_t>()[output] = quantise_bias(bias, unit);
    variance += result.errors[output].variance * scale * scale / static_cast<double>(encoding.scales.size());
  }
  node.inputs[1] =
      graph.add_value({{graph.names.unique(node.name + "/weights"), result.steps->type(), result.steps->shape()},
                       result.steps,
                       std::move(encoding)});
  node.inputs[2] = graph.add_constant(node.name + "/bias", std::move(new_biases));
  graph.values[node.inputs[2]].encoding = std::move(bias_encoding);
  return variance;
}

}  // namespace hexane
