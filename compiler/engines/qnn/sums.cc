#include "compiler/engines/qnn/sums.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "compiler/quant/analysis/flow.h"
#include "runtime/base/arrays.h"

namespace hexane::qnn {
namespace {

constexpr int64_t kUnit = 256;
constexpr int64_t kHalf = kUnit / 2;

int64_t nearest_unit(int64_t value) { return (value + kHalf) & -kUnit; }
int32_t saturated(int64_t value) { return static_cast<int32_t>(std::clamp<int64_t>(value, INT32_MIN, INT32_MAX)); }

// For 16-bit activations and weights of 8 bits or 4. The last two are for depthwise convolutions, and have exact sums.
enum class Kernel { kOther, kTruncating, kScaling, kStrided };

// Times a weight's scale, it gives the multiplier from a sum to its output.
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

// Twice the least that was seen to work, for 8 and 16 bits.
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
  int64_t error;        // in the mean, but for that of the bias

  // The nearest bias to the wanted one that loses nothing when it is truncated.
  int64_t whole_bias() const { return nearest_unit(bias - error + output_term) - output_term; }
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
std::vector<T> for_each_channel(const std::vector<Sums>& all, auto figure) {
  std::vector<T> figures;
  figures.reserve(all.size());
  for (const Sums& sums : all) figures.push_back(static_cast<T>(figure(sums)));
  return figures;
}

void replace_biases(Graph& graph, Node& node, const std::vector<int32_t>& biases) {
  const Value bias = graph.values[node.inputs[2]];
  node.inputs[2] = graph.add_constant(bias.name, make_tensor(DataType::kInt32, bias.shape, biases));
  graph.values[node.inputs[2]].encoding = bias.encoding;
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
  id = graph.add_constant(graph.values[id].name, std::move(stored));
  graph.values[id].encoding = std::move(encoding);
}

}  // namespace

bool is_depthwise(const Graph& graph, const Node& node) {
  const int64_t groups = node.attributes.integer("group", 1);
  return node.op == Op::kConv && groups == graph.values[node.inputs[0]].shape[1] &&
         groups == graph.values[node.outputs[0]].shape[1];
}

bool is_too_faint(const Graph& graph, const Node& node) {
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
  if (kernel_of(graph, node) != Kernel::kTruncating) return;
  const auto reachable = [](const Sums& sums) { return saturated(sums.whole_bias() + sums.error); };
  replace_biases(graph, node, for_each_channel<int32_t>(sums_of(graph, node, architecture), reachable));
}

void offset_truncation(Graph& graph, Node& node, const Architecture& architecture) {
  const Kernel kernel = kernel_of(graph, node);
  if (kernel == Kernel::kOther) return;
  const auto offset = [&](const Sums& sums) {
    if (kernel != Kernel::kTruncating) return saturated(sums.bias - sums.error);
    // The middle of the biases that truncate to it. Chips with short multipliers truncate downwards, others to zero.
    const int64_t units = sums.whole_bias();
    return saturated(units < 0 && architecture.multiplier_bits == 0 ? units - kHalf : units + kHalf);
  };
  replace_biases(graph, node, for_each_channel<int32_t>(sums_of(graph, node, architecture), offset));
}

std::vector<Node> with_truncated_sums(Graph& graph, Node node, const Architecture& architecture) {
  constexpr double kNegligible = 0.125;  // of a step of the output
  if (kernel_of(graph, node) != Kernel::kTruncating ||
      kUnit * std::ranges::max(encoding_read(graph, node, 1).scales) * scale_ratio(graph, node) < kNegligible)
    return {node};
  round_biases(graph, node, architecture);
  const std::vector<Sums> all = sums_of(graph, node, architecture);
  const ValueId result = node.outputs[0];
  Shape shape(graph.values[result].shape.size(), 1);
  shape[channels_of(graph, node)->output_axis] = std::ssize(all);
  const auto constant = [&](auto figure) {
    return graph.add_constant(node.name, make_tensor(DataType::kFloat32, shape, for_each_channel<float>(all, figure)));
  };
  // How far the products' own sum lies above the node's, in units, but for whole ones.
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
    nodes.push_back({.name = node.name,
                     .op = op,
                     .inputs = std::move(inputs),
                     .outputs = {result},
                     .relu = node.relu,
                     .quantised = true});
  };
  then(Op::kDiv, {unit});
  then(Op::kAdd, {constant([&](const Sums& sums) { return phase(sums) + 0.5 / kUnit; })});
  then(Op::kFloor, {});
  then(Op::kAdd, {constant([&](const Sums& sums) { return 0.5 - phase(sums); })});
  then(Op::kMul, {unit});
  return nodes;
}

}  // namespace hexane::qnn
