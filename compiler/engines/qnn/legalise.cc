#include "compiler/engines/qnn/legalise.h"

#include <set>

#include "compiler/engines/qnn/sums.h"
#include "compiler/engines/qnn/widths.h"
#include "compiler/import/onnx/onnx.h"
#include "compiler/ir/builder.h"
#include "compiler/quant/analysis/flow.h"
#include "runtime/base/arrays.h"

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
  scatter(*weights.constant, {.strides = strides_of(grown.shape())}, grown);
  node.inputs[1] = graph.add_constant(weights.name, std::move(grown));
  graph.values[node.inputs[1]].encoding = weights.encoding;
}

// With 16 bits over a range of 4 or less, QNN's Log gives one number for every input.
constexpr float kLeastLogRange = 4.25F;

// It must be positive.
ValueId add_scalar(Graph& graph, float number, int bits) {
  const int largest = (1 << bits) - 1;
  const Encoding encoding{.scales = {number / static_cast<float>(largest)}, .bits = bits};
  const ValueId id = graph.add_constant(
      "scalar", converted(make_tensor(DataType::kInt32, {1}, std::vector{largest}), encoding.stored_type()));
  graph.values[id].encoding = encoding;
  return id;
}

// Writes a quantised op of one input as several, with 16-bit values between them.
class Decomposer {
 public:
  Decomposer(Graph& graph, const Node& node) : graph_(graph), node_(node), x_(node.inputs[0]) {}

  std::vector<Node> decompose(Form form) && {
    const bool is_wide = encoding(node_.outputs[0]).bits == 16;
    if (node_.op == Op::kSoftmax && is_wide && (form == Form::kExact || loses_mass())) {
      softmax();
    } else if (node_.op == Op::kSoftplus && is_wide) {
      softplus(node_.outputs[0]);
    } else if (node_.op == Op::kLog && is_wide && encoding(node_.outputs[0]).scale() * UINT16_MAX < kLeastLogRange) {
      narrow_log();
    } else if (node_.op == Op::kHardSigmoid && form == Form::kExact) {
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

  ValueId between(float low, float high) {
    const float scale = (high - low) / UINT16_MAX;
    Value value{{graph_.names.unique(graph_.values[x_].name + "/part"), DataType::kFloat32, graph_.values[x_].shape}};
    value.encoding = {.scales = {scale}, .zero_point = static_cast<int>(std::lround(-low / scale)), .bits = 16};
    return graph_.add_value(std::move(value));
  }

  ValueId add(Op op, const std::vector<ValueId>& inputs, ValueId output) {
    Node& node = nodes_.emplace_back(Node{node_.name, op, inputs, {output}});
    node.quantised = true;
    if (inputs[0] == x_) node.conversions = node_.conversions;
    return output;
  }
  // QNN's Softmax truncates, so a row loses half a step for each element. Short rows lose no more than FP16 would.
  bool loses_mass() const {
    constexpr double kMostLost = 0x1p-9;
    const int64_t length = graph_.values[x_].shape[softmax_axis(graph_, node_)];
    return static_cast<double>(length) * encoding(node_.outputs[0]).scale() / 2 > kMostLost;
  }

  // Exp truncates too, but a small probability's root has bits to spare, and the Mul that squares it rounds.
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
    const Encoding& result = encoding(node_.outputs[0]);
    const float low = -result.scale() * static_cast<float>(result.zero_point);
    const ValueId log = add(Op::kLog, {x_}, between(low, low + kLeastLogRange));
    add(Op::kMul, {log, add_scalar(graph_, 1, 16)}, node_.outputs[0]);
  }

  // QNN's own is a coarse table. This is max(x, 0) - log(sigmoid(|x|)).
  ValueId softplus(ValueId output) {
    constexpr float kFlatFrom = 16;
    const float largest = encoding(output).scale() * static_cast<float>(UINT16_MAX - encoding(output).zero_point);
    const ValueId magnitude = add(Op::kAbs, {x_}, between(0, kFlatFrom));
    const ValueId sigmoid = add(Op::kSigmoid, {magnitude}, between(0, 1));
    const ValueId log = add(Op::kLog, {sigmoid}, between(-kLeastLogRange, 0));
    const ValueId ramp = add(Op::kRelu, {x_}, between(0, largest));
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
      Value saturated = graph.values[node.inputs[0]];
      saturated.name = graph.names.unique(saturated.name + "/saturated");
      const std::vector operands{node.inputs[0], add_scalar(graph, 1, saturated.encoding.value().bits)};
      node.inputs[0] = graph.add_value(std::move(saturated));
      result.emplace_back(Node{node.name + "_saturate", Op::kMul, operands, {node.inputs[0]}}).quantised = true;
    }
    result.push_back(std::move(node));
  }
  return result;
}

}  // namespace

bool has_exact_form(const Graph& graph, const Node& node) {
  const std::optional<Encoding>& encoding = graph.values[node.outputs[0]].encoding;
  if (!node.quantised || !encoding) return false;
  if (node.op == Op::kSoftmax) return encoding->bits == 16;
  const float beta = node.attributes.real("beta", 0.5F);
  return node.op == Op::kHardSigmoid && node.attributes.real("alpha", 0.2F) > 0 && beta > 0 && beta < 1;
}

std::vector<Node> legalise(Graph& graph, Node node, const Node& source, const Architecture& architecture, Form form) {
  if (node.window.round_up) pad_instead_of_rounding(node.window, graph.values[node.inputs[0]].shape);
  grow_strided_filter(graph, node);
  // QNN has only the exact GELU, which is within 5e-4 of this one.
  if (node.op == Op::kGelu && node.attributes.text("approximate", "") == "tanh") {
    node.attributes.clear();
    node.onnx.reset();
  }

  const auto is_encoded = [&](ValueId id) { return graph.values[id].encoding.has_value(); };
  const bool is_unary =
      node.quantised && node.inputs.size() == 1 && is_encoded(node.inputs[0]) && is_encoded(node.outputs[0]);
  std::vector<Node> nodes;
  for (const Node& part : is_unary ? Decomposer(graph, node).decompose(form) : std::vector{node})
    std::ranges::move(in_native_widths(graph, part, source, architecture), std::back_inserter(nodes));
  return nodes;
}

Model export_for_qnn(Graph graph, std::vector<Node> nodes, const std::vector<ValueId>& inputs,
                     const std::vector<ValueId>& outputs, const Architecture& architecture) {
  for (Node& node : nodes) {
    raise_tiny_multipliers(graph, node);
    offset_truncation(graph, node, architecture);
  }
  nodes = with_inputs_saturated(graph, nodes, inputs);
  return export_onnx(graph, nodes, inputs, outputs, outputs);
}

}  // namespace hexane::qnn
