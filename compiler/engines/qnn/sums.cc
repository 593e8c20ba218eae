#include "compiler/engines/qnn/sums.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "compiler/quant/flow.h"
#include "runtime/base/arrays.h"

namespace hexane::qnn {
namespace {

constexpr int64_t kUnit = 256;
constexpr int64_t kHalf = kUnit / 2;

int64_t nearest_unit(int64_t value) { return (value + kHalf) & -kUnit; }
int32_t saturated(int64_t value) { return static_cast<int32_t>(std::clamp<int64_t>(value, INT32_MIN, INT32_MAX)); }

// Two kinds of depthwise convolution have exact kernels of their own: a mere scaling, and a filter of stride 2.
bool truncates(const Graph& graph, const Node& node) {
  const std::optional<Channels> channels = channels_of(graph, node);
  if (!node.quantised || !channels) return false;
  const Encoding& weights = encoding_read(graph, node, 1);
  if (encoding_read(graph, node, 0).bits != 16 || weights.bits > 8 || weights.block > 0 || !weights.is_signed)
    return false;
  const auto* conv = std::get_if<ops::Conv>(&node.op);
  if (conv == nullptr || conv->groups != channels->input.channels || conv->groups != channels->output.channels)
    return true;
  const int64_t exact_stride = conv->window.taps() == 1 ? 1 : 2;
  return std::ranges::any_of(conv->window.axes, [&](const auto& axis) { return axis.stride != exact_stride; });
}

// For each output channel, the mean error that is not the bias's.
std::vector<int64_t> mean_errors(const Graph& graph, const Node& node) {
  const std::span weights = graph.values[node.inputs[1]].constant->values<int8_t>();
  const size_t row = channels_of(graph, node)->row;
  std::vector<int64_t> errors;
  for (size_t start = 0; start < weights.size(); start += row) {
    const std::span own = weights.subspan(start, row);
    const int64_t term = -encoding_read(graph, node, 0).zero_point * std::reduce(own.begin(), own.end(), int64_t{0});
    errors.push_back(nearest_unit(term) - term - kHalf);
  }
  return errors;
}

// Twice the least that was seen to work, for 8 and 16 bits.
double least_multiplier(int weight_bits) { return std::ldexp(1, -14 - weight_bits); }

// Divides the stored integers of each output channel by its factor, and multiplies its scale.
template <typename Stored>
void coarsen(Graph& graph, ValueId& id, const std::vector<double>& factors) {
  Tensor stored = *graph.values[id].constant;
  Encoding encoding = *graph.values[id].encoding;
  const size_t row = stored.values<Stored>().size() / factors.size();
  for (size_t i = 0; Stored& value : stored.values<Stored>())
    value = static_cast<Stored>(std::nearbyint(value / factors[i++ / row]));
  const size_t blocks = encoding.scales.size() / factors.size();
  for (size_t i = 0; float& scale : encoding.scales) scale = static_cast<float>(scale * factors[i++ / blocks]);
  id = graph.add_constant(graph.values[id].name, std::move(stored));
  graph.values[id].encoding = std::move(encoding);
}

}  // namespace

bool is_too_faint(const Graph& graph, const Node& node) {
  const auto is_encoded = [&](ValueId id) { return graph.values[id].encoding.has_value(); };
  if (!node.quantised || node.type() != "MatMul" || !std::ranges::all_of(node.inputs, is_encoded)) return false;
  const Encoding& second = encoding_read(graph, node, 1);
  return double{encoding_read(graph, node, 0).scale()} * second.scale() <
         least_multiplier(second.bits) * graph.values[node.outputs[0]].encoding->scale();
}

void raise_tiny_multipliers(Graph& graph, Node& node) {
  if (!node.quantised || !channels_of(graph, node) || !encoding_read(graph, node, 1).is_signed) return;
  const Encoding weights = encoding_read(graph, node, 1);
  const double ratio = double{encoding_read(graph, node, 0).scale()} / graph.values[node.outputs[0]].encoding->scale();
  std::vector<double> factors;  // powers of two, which keep an exact multiplier exact
  const size_t blocks = weights.scales.size() / graph.values[node.inputs[1]].shape[0];
  for (std::span rest = weights.scales; !rest.empty(); rest = rest.subspan(blocks)) {
    const float scale = std::ranges::max(rest.first(blocks));
    factors.push_back(std::exp2(std::max(std::ceil(std::log2(least_multiplier(weights.bits) / (scale * ratio))), 0.0)));
  }
  if (std::ranges::max(factors) == 1) return;
  (weights.bits > 8 ? coarsen<int16_t> : coarsen<int8_t>)(graph, node.inputs[1], factors);
  coarsen<int32_t>(graph, node.inputs[2], factors);
}

std::vector<int32_t> reachable_biases(const Graph& graph, const Node& node) {
  const std::span biases = graph.values[node.inputs[2]].constant->values<int32_t>();
  if (!truncates(graph, node)) return {biases.begin(), biases.end()};
  std::vector<int32_t> reachable;
  for (const int64_t error : mean_errors(graph, node))
    reachable.push_back(saturated(nearest_unit(biases[reachable.size()] - error) + error));
  return reachable;
}

void offset_truncation(Graph& graph, Node& node, const Architecture& architecture) {
  if (!truncates(graph, node)) return;
  const Value bias = graph.values[node.inputs[2]];
  std::vector<int32_t> offset;
  for (const int64_t error : mean_errors(graph, node)) {
    const int64_t units = nearest_unit(bias.constant->values<int32_t>()[offset.size()] - error);
    // The middle of the biases that truncate to it. Chips with short multipliers truncate downwards, others to zero.
    offset.push_back(saturated(units < 0 && architecture.multiplier_bits == 0 ? units - kHalf : units + kHalf));
  }
  node.inputs[2] = graph.add_constant(bias.name, make_tensor(DataType::kInt32, bias.shape, offset));
  graph.values[node.inputs[2]].encoding = bias.encoding;
}

}  // namespace hexane::qnn
