#include "compiler/engines/qnn/legalise.h"

#include <set>

#include "compiler/engines/qnn/sums.h"
#include "compiler/engines/qnn/values.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane::qnn {
namespace {

// QNN rounds a pool's size up differently from ONNX, and miscounts the last windows.
void pad_instead_of_rounding(Window& window, const Shape& input) {
  const Shape output = window.slide(input);
  for (size_t i = 0; i < window.axes.size(); ++i) {
    Window::Axis& axis = window.axes[i];
    axis.pad_after =
        std::max<int64_t>((output[i + 2] - 1) * axis.stride + axis.reach() - axis.pad_before - input[i + 2], 0);
  }
  window.round_up = false;
}

// QNN's 16-bit depthwise 5x5 of stride 2 gets its left padding wrong, unless the zero point is 0. Its 6x6 is right, so
// the filter gains a row and a column of zeros.
void grow_strided_filter(Graph& graph, Node& node) {
  constexpr int64_t kSide = 5;
  if (!node.quantised || !is_depthwise(graph, node) || !channels_of(graph, node)) return;
  std::vector<Window::Axis>& axes = node.window.axes;
  const auto is_faulty = [](const auto& axis) {
    return axis.kernel == kSide && axis.stride == 2 && axis.dilation == 1;
  };
  const Encoding& input = encoding_read(graph, node, 0);
  if (axes.size() != 2 || !std::ranges::all_of(axes, is_faulty) || axes[1].pad_before == 0 || input.zero_point == 0 ||
      std::max(input.bits, graph.values[node.outputs[0]].encoding->bits) == 8)
    return;

  for (Window::Axis& axis : axes) {
    ++axis.kernel;
    ++axis.pad_after;
  }
  const Value weights = graph.values[node.inputs[1]];
  Tensor grown(weights.type, {weights.shape[0], 1, kSide + 1, kSide + 1});
  scatter(*weights.constant, {.strides = strides_of(grown.shape())}, grown.values<uint8_t>());
  node.inputs[1] = add_encoded_constant(graph, weights.name, std::move(grown), *weights.encoding);
}

// With 16 bits over a range of 4 or less, QNN's Log gives one number for every input.
constexpr float kLeastLogRange = 4.25F;

ValueId add_scalar(Graph& graph, float number, int bits) { return add_filled(graph, "scalar", number, {1}, bits); }

// Writes a quantised op of one input as several, with 16-bit values between them.
class Decomposer {
 public:
  Decomposer(Graph& graph, const Node& node) : graph_(graph), node_(node), x_(node.inputs[0]) {}

  std::vector<Node> decompose(Variant variant) && {
    const bool is_wide = encoding(node_.outputs[0]).bits == 16;
    if (node_.op == Op::kSoftmax && is_wide && (variant == Variant::kExact || loses_mass())) {
      softmax();
    } else if (node_.op == Op::kSoftplus && is_wide) {
      softplus(node_.outputs[0]);
    } else if (node_.op == Op::kLog && is_wide && encoding(node_.outputs[0]).scale() * UINT16_MAX < kLeastLogRange) {
      narrow_log();
    } else if (node_.op == Op::kHardSigmoid && variant == Variant::kExact) {
      hard_sigmoid();
    } else if (node_.op == Op::kMish) {
      mish();
    } else {
      return {node_};
    }
    nodes_.back().relu = node_.relu;
    return std::move(nodes_);
  }

 private:
  const Encoding& encoding(ValueId id) const { return *graph_.values[id].encoding; }

  ValueId between(float low, float high) { return add_activation(graph_, x_, spanning(low, high)); }

  ValueId add(Op op, const std::vector<ValueId>& inputs, ValueId output) {
    Node& node = nodes_.emplace_back(quantised_node(node_.name, op, inputs, output));
    if (inputs[0] == x_) node.conversions = node_.conversions;
    return output;
  }

  // QNN's Softmax truncates, so a row loses half a step for each element. Short rows lose no more than FP16 would.
  bool loses_mass() const {
    constexpr double kMostLost = 0x1p-9;
    const int64_t length = graph_.values[x_].shape[softmax_axis(graph_, node_)];
    return static_cast<double>(length) * encoding(node_.outputs[0]).scale() / 2 > kMostLost;
  }

  // Exp(LogSoftmax / 2) squared. Exp truncates too, but a small probability's root has bits to spare, and Mul rounds.
  void softmax() {
    constexpr float kLeastLog = -24;
    const ValueId half = add_scalar(graph_, 0.5F, 16);
    const ValueId log = add(Op::kLogSoftmax, {x_}, between(kLeastLog, 0));
    nodes_.back().attributes = node_.attributes;
    const ValueId halved = add(Op::kMul, {log, half}, between(kLeastLog / 2, 0));
    const ValueId root = add(Op::kExp, {halved}, between(0, 1));
    add(Op::kMul, {root, root}, node_.outputs[0]);
  }

  void narrow_log() {
    const float low = interval_of(encoding(node_.outputs[0])).low;
    const ValueId log = add(Op::kLog, {x_}, between(low, low + kLeastLogRange));
    add(Op::kMul, {log, add_scalar(graph_, 1, 16)}, node_.outputs[0]);
  }

  // QNN's Softplus is a coarse LUT. This is max(x, 0) - log(sigmoid(|x|)).
  ValueId softplus(ValueId output) {
    constexpr float kFlatFrom = 16;
    const ValueId magnitude = add(Op::kAbs, {x_}, between(0, kFlatFrom));
    const ValueId sigmoid = add(Op::kSigmoid, {magnitude}, between(0, 1));
    const ValueId log = add(Op::kLog, {sigmoid}, between(-kLeastLogRange, 0));
    const ValueId ramp = add(Op::kRelu, {x_}, between(0, interval_of(encoding(output)).high));
    return add(Op::kSub, {ramp, log}, output);
  }

  // The product's encoding does the clipping.
  void hard_sigmoid() {
    const float alpha = node_.attributes.real("alpha", 0.2F);
    const float beta = node_.attributes.real("beta", 0.5F);
    const ValueId product = add(Op::kMul, {x_, add_scalar(graph_, alpha, 16)}, between(-beta, 1 - beta));
    add(Op::kAdd, {product, add_scalar(graph_, beta, 16)}, node_.outputs[0]);
  }

  void mish() {
    constexpr float kFlatFrom = 8;
    const ValueId soft = softplus(between(0, kFlatFrom));
    const ValueId gate = add(Op::kTanh, {soft}, between(-1, 1));
    add(Op::kMul, {x_, gate}, node_.outputs[0]);
  }

  Graph& graph_;
  const Node& node_;
  ValueId x_;
  std::vector<Node> nodes_;
};

// A Relu or a Clip leaves its work to its input's encoding where it can. But QNN does not quantise an input at all if
// nothing is computed from it, so this puts a multiplication by one in between.
std::vector<Node> with_inputs_saturated(Graph& graph, const std::vector<Node>& nodes,
                                        const std::vector<ValueId>& inputs) {
  std::set<ValueId> raw;
  for (const ValueId id : inputs) {
    if (is_activation(graph.values[id])) raw.insert(id);
  }
  std::vector<Node> result;
  for (Node node : nodes) {
    const bool reads_raw = node.quantised && !node.inputs.empty() && raw.contains(node.inputs[0]);
    if (reads_raw && !moved_inputs(node).empty()) raw.insert(node.outputs.begin(), node.outputs.end());
    if (reads_raw && (node.op == Op::kRelu || node.op == Op::kClip)) {
      const std::vector operands{node.inputs[0],
                                 add_scalar(graph, 1, graph.values[node.inputs[0]].encoding.value().bits)};
      node.inputs[0] = add_copy(graph, node.inputs[0], "/saturated");
      result.push_back(quantised_node(node.name + "_saturate", Op::kMul, operands, node.inputs[0]));
    }
    result.push_back(std::move(node));
  }
  return result;
}

}  // namespace

bool has_exact_variant(const Graph& graph, const Node& node) {
  const std::optional<Encoding>& encoding = graph.values[node.outputs[0]].encoding;
  if (!node.quantised || !encoding) return false;
  if (node.op == Op::kSoftmax) return encoding->bits == 16;
  const float beta = node.attributes.real("beta", 0.5F);
  return node.op == Op::kHardSigmoid && node.attributes.real("alpha", 0.2F) > 0 && beta > 0 && beta < 1;
}

std::vector<Node> legalise(Graph& graph, Node node, const Node& source, const Architecture& architecture,
                           Variant variant) {
  if (node.window.round_up) pad_instead_of_rounding(node.window, graph.values[node.inputs[0]].shape);
  grow_strided_filter(graph, node);
  // QNN has only the exact GELU, which is within 5e-4 of the tanh approximation.
  if (node.op == Op::kGelu && node.attributes.text("approximate", "") == "tanh") {
    node.attributes.clear();
    node.onnx.reset();
  }

  const auto is_encoded = [&](ValueId id) { return graph.values[id].encoding.has_value(); };
  const bool is_unary =
      node.quantised && node.inputs.size() == 1 && is_encoded(node.inputs[0]) && is_encoded(node.outputs[0]);
  std::vector<Node> nodes;
  for (const Node& part : is_unary ? Decomposer(graph, node).decompose(variant) : std::vector{node})
    std::ranges::move(in_native_widths(graph, part, source, architecture), std::back_inserter(nodes));
  return nodes;
}

OnnxBytes export_for_qnn(Graph graph, std::vector<Node> nodes, const std::vector<ValueId>& inputs,
                         const std::vector<ValueId>& outputs, const Architecture& architecture) {
  for (Node& node : nodes) {
    raise_tiny_multipliers(graph, node);
    offset_truncation(graph, node, architecture);
  }
  nodes = with_inputs_saturated(graph, nodes, inputs);
  return export_onnx(graph, nodes, inputs, outputs, outputs);
}

}  // namespace hexane::qnn
