#include "compiler/engines/qnn/sums.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/engines/qnn/values.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane::qnn {
namespace {

constexpr int64_t kUnit = 256;
constexpr int64_t kHalf = kUnit / 2;

int64_t nearest_unit(int64_t value) { return (value + kHalf) & -kUnit; }

// QNN's kernels for 16-bit activations and weights of 8 or 4 bits. The last two are depthwise, and have exact sums.
enum class Kernel { kOther, kTruncating, kScaling, kStrided };

// Times a weight's scale, this gives the multiplier from a sum to its output.
double scale_ratio(const Graph& graph, const Node& node) {
  return double{encoding_read(graph, node, 0).scale()} / graph.values[node.outputs[0]].encoding->scale();
}

bool suits_strided_kernel(const Graph& graph, const Node& node, int64_t taps) {
  const std::vector<float>& scales = encoding_read(graph, node, 1).scales;
  const double least = std::ranges::min(scales) * scale_ratio(graph, node);
  const double greatest = std::ranges::max(scales) * scale_ratio(graph, node);
  if (taps == 16 || least < std::max(0x1p-16, graph.values[node.outputs[0]].encoding->zero_point * 0x1p-30))
    return false;
  return taps != 9 || scales.size() <= 32 || std::ilogb(greatest) - std::ilogb(least) <= 6;
}

Kernel kernel_of(const Graph& graph, const Node& node) {
  if (!node.quantised || !channels_of(graph, node)) return Kernel::kOther;
  const Encoding& weights = encoding_read(graph, node, 1);
  if (encoding_read(graph, node, 0).bits != 16 || weights.bits > 8 || weights.block > 0 || !weights.is_signed)
    return Kernel::kOther;
  if (!is_depthwise(graph, node)) return Kernel::kTruncating;
  const Window& window = node.window;
  const auto has_stride = [&](int64_t stride) {
    return std::ranges::all_of(window.axes, [&](const auto& axis) { return axis.stride == stride; });
  };
  if (window.taps() == 1) return has_stride(1) ? Kernel::kScaling : Kernel::kTruncating;
  return has_stride(2) && suits_strided_kernel(graph, node, window.taps()) ? Kernel::kStrided : Kernel::kTruncating;
}

// Twice the smallest multiplier that was seen to work, for weights of 8 and of 16 bits.
double least_multiplier(int weight_bits) { return std::ldexp(1, -14 - weight_bits); }

double rounded_to(int bits, double number) {
  int exponent = 0;
  const double mantissa = std::frexp(number, &exponent);
  return std::ldexp(std::nearbyint(std::ldexp(mantissa, bits)), exponent - bits);
}

// The sums of one output channel. The integers are in steps of the input times steps of the weights.
struct Sums {
  double step;
  int64_t bias;
  int64_t input_term;   // the input's zero point times the weights' total, which QNN subtracts
  int64_t output_term;  // the output's zero point, where QNN adds it to the bias
  int64_t error;        // QNN's mean error, without that from truncating the bias

  // The nearest bias to the wanted one that loses nothing when it is truncated.
  int64_t whole_bias() const { return nearest_unit(bias - error + output_term) - output_term; }
  // The bias that whole_bias() amounts to, once QNN has added its error.
  int64_t reachable_bias() const { return whole_bias() + error; }
};

std::vector<Sums> sums_of(const Graph& graph, const Node& node, const Architecture& architecture) {
  const bool truncates = kernel_of(graph, node) == Kernel::kTruncating;
  const int multiplier_bits = truncates ? 11 : 15;  // in the kernels that take the zero point through the multiplier
  const int zero_point =
      truncates && architecture.multiplier_bits == 0 ? 0 : graph.values[node.outputs[0]].encoding->zero_point;
  const Encoding& input = encoding_read(graph, node, 0);
  const std::vector<float>& scales = encoding_read(graph, node, 1).scales;
  const std::span weights = graph.values[node.inputs[1]].constant->values<int8_t>();
  const size_t row = channels_of(graph, node)->row;
  std::vector<Sums> all;
  for (const int32_t bias : graph.values[node.inputs[2]].constant->values<int32_t>()) {
    const std::span own = weights.subspan(all.size() * row, row);
    const double scale = scales[all.size() % scales.size()];
    const double multiplier = std::max(scale * scale_ratio(graph, node), least_multiplier(8));
    const int64_t input_term = input.zero_point * std::reduce(own.begin(), own.end(), int64_t{0});
    const int64_t output_term = std::llround(zero_point / multiplier);
    int64_t error = output_term - std::llround(zero_point / rounded_to(multiplier_bits, multiplier));
    if (truncates) error += input_term - nearest_unit(input_term) - kHalf;
    all.push_back({scale * input.scale(), bias, input_term, output_term, error});
  }
  return all;
}

template <typename T>
Tensor per_channel(const std::vector<Sums>& all, DataType type, const Shape& shape, auto figure) {
  Tensor tensor(type, shape);
  for (size_t i = 0; T& value : tensor.values<T>()) value = static_cast<T>(std::invoke(figure, all.at(i++)));
  return tensor;
}

// Gives each channel the bias that `choose` makes of its sums. Returns the sums with those biases.
std::vector<Sums> replace_biases(Graph& graph, Node& node, const Architecture& architecture, auto choose) {
  std::vector<Sums> all = sums_of(graph, node, architecture);
  for (Sums& sums : all) sums.bias = std::clamp<int64_t>(std::invoke(choose, sums), INT32_MIN, INT32_MAX);
  const Value bias = graph.values[node.inputs[2]];
  Tensor stored = per_channel<int32_t>(all, DataType::kInt32, bias.shape, &Sums::bias);
  node.inputs[2] = add_encoded_constant(graph, bias.name, std::move(stored), *bias.encoding);
  return all;
}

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
  id = add_encoded_constant(graph, graph.values[id].name, std::move(stored), std::move(encoding));
}

}  // namespace

bool is_depthwise(const Graph& graph, const Node& node) {
  const int64_t groups = node.attributes.integer("group", 1);
  return node.op == Op::kConv && groups == graph.values[node.inputs[0]].shape[1] &&
         groups == graph.values[node.outputs[0]].shape[1];
}

bool has_tiny_multiplier(const Graph& graph, const Node& node) {
  const auto is_encoded = [&](ValueId id) { return graph.values[id].encoding.has_value(); };
  if (!node.quantised || node.op != Op::kMatMul || !std::ranges::all_of(node.inputs, is_encoded)) return false;
  const Encoding& second = encoding_read(graph, node, 1);
  return double{encoding_read(graph, node, 0).scale()} * second.scale() <
         least_multiplier(second.bits) * graph.values[node.outputs[0]].encoding->scale();
}

void raise_tiny_multipliers(Graph& graph, Node& node) {
  if (!node.quantised || !channels_of(graph, node) || !encoding_read(graph, node, 1).is_signed) return;
  const Encoding weights = encoding_read(graph, node, 1);
  const double ratio = scale_ratio(graph, node);
  // The scaling kernel wraps round sooner, and does not compile if its multipliers are far apart.
  const double least = kernel_of(graph, node) == Kernel::kScaling
                           ? std::max(0x1p-15, std::ranges::max(weights.scales) * ratio * 0x1p-8)
                           : least_multiplier(weights.bits);
  std::vector<double> factors;  // powers of two, which keep an exact multiplier exact
  const size_t blocks = weights.scales.size() / graph.values[node.inputs[1]].shape[0];
  for (std::span rest = weights.scales; !rest.empty(); rest = rest.subspan(blocks)) {
    const float scale = std::ranges::max(rest.first(blocks));
    factors.push_back(std::exp2(std::max(std::ceil(std::log2(least / (scale * ratio))), 0.0)));
  }
  if (std::ranges::max(factors) == 1) return;
  (weights.bits > 8 ? coarsen<int16_t> : coarsen<int8_t>)(graph, node.inputs[1], factors);
  coarsen<int32_t>(graph, node.inputs[2], factors);
}

void round_biases(Graph& graph, Node& node, const Architecture& architecture) {
  if (kernel_of(graph, node) == Kernel::kTruncating) replace_biases(graph, node, architecture, &Sums::reachable_bias);
}

void offset_truncation(Graph& graph, Node& node, const Architecture& architecture) {
  const Kernel kernel = kernel_of(graph, node);
  if (kernel == Kernel::kOther) return;
  replace_biases(graph, node, architecture, [&](const Sums& sums) {
    if (kernel != Kernel::kTruncating) return sums.bias - sums.error;
    // The middle of the biases that truncate to `units`: downwards on chips with short multipliers, else towards zero.
    const int64_t units = sums.whole_bias();
    return units < 0 && architecture.multiplier_bits == 0 ? units - kHalf : units + kHalf;
  });
}

std::vector<Node> with_truncated_sums(Graph& graph, Node node, const Architecture& architecture) {
  constexpr double kNegligible = 0.125;  // of a step of the output
  if (kernel_of(graph, node) != Kernel::kTruncating ||
      kUnit * std::ranges::max(encoding_read(graph, node, 1).scales) * scale_ratio(graph, node) < kNegligible)
    return {node};
  const std::vector<Sums> all = replace_biases(graph, node, architecture, &Sums::reachable_bias);
  const ValueId result = node.outputs[0];
  Shape shape(graph.values[result].shape.size(), 1);
  shape[channels_of(graph, node)->output_axis] = std::ssize(all);
  const auto constant = [&](auto figure) {
    return graph.add_constant(node.name, per_channel<float>(all, DataType::kFloat32, shape, figure));
  };
  // The fraction of a unit by which the raw sum of products lies above the node's sum.
  const auto phase = [](const Sums& sums) {
    return static_cast<double>((sums.input_term - sums.bias) % kUnit) / kUnit;
  };
  const ValueId unit = constant([](const Sums& sums) { return sums.step * kUnit; });

  std::vector nodes{node};
  const auto then = [&](Op op, std::vector<ValueId> inputs) {
    const Value& like = graph.values[result];
    nodes.back().outputs = {graph.add_value({{graph.names.unique(like.name), DataType::kFloat32, like.shape}})};
    nodes.back().relu = false;
    inputs.insert(inputs.begin(), nodes.back().outputs[0]);
    nodes.emplace_back(quantised_node(node.name, op, std::move(inputs), result)).relu = node.relu;
  };
  then(Op::kDiv, {unit});
  then(Op::kAdd, {constant([&](const Sums& sums) { return phase(sums) + 0.5 / kUnit; })});
  then(Op::kFloor, {});
  then(Op::kAdd, {constant([&](const Sums& sums) { return 0.5 - phase(sums); })});
  then(Op::kMul, {unit});
  return nodes;
}

}  // namespace hexane::qnn
