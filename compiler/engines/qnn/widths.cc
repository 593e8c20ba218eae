// Rewrites nodes in bit widths that QNN has. It runs any other combination in FP16, or not at all.
#include <algorithm>
#include <cmath>

#include "compiler/engines/qnn/legalise.h"
#include "compiler/engines/qnn/sums.h"
#include "compiler/engines/qnn/values.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/qdq.h"
#include "compiler/quant/analysis/flow.h"

namespace hexane::qnn {
namespace {

constexpr int kByte = 256;
constexpr int kMiddle = 32768;

// An 8-bit encoding's range in 16 bits. A power of two keeps an exact multiplier exact.
Encoding widened(const Encoding& narrow, int factor = kByte) {
  return {
      .scales = {narrow.scale() / static_cast<float>(factor)}, .zero_point = narrow.zero_point * factor, .bits = 16};
}

Encoding centred(float scale) { return {.scales = {scale}, .zero_point = kMiddle, .bits = 16}; }

Encoding scaled(Encoding encoding, float factor) {
  for (float& scale : encoding.scales) scale *= factor;
  return encoding;
}

bool are_equal(const std::vector<float>& scales) {
  return std::ranges::count(scales, scales.front()) == std::ssize(scales);
}

// Splits 16-bit weights into two byte planes: value = high * 2^shift + low, with both in -128..127.
struct BytePlanes {
  int shift;

  // The high part takes all the bits that it can, so the low one stays a small correction.
  static BytePlanes of(const Tensor& weights) {
    const auto [least, greatest] = std::ranges::minmax(weights.values<int16_t>());
    BytePlanes planes{1};
    while (planes.shift < 8 && (planes.high(least) < INT8_MIN || planes.high(greatest) > INT8_MAX)) ++planes.shift;
    return planes;
  }

  int factor() const { return 1 << shift; }
  int64_t high(int64_t value) const { return (value + factor() / 2) >> shift; }
  int64_t low(int64_t value) const { return value - high(value) * factor(); }
};

class WidthRewriter {
 public:
  WidthRewriter(Graph& graph, const Node& source, const Architecture& architecture)
      : graph_(graph), source_(source), architecture_(architecture) {}

  std::vector<Node> rewrite(Node node) && {
    if (!node.quantised) return {node};
    // QNN takes a Relu as part of a node only if the output's encoding does its work.
    const ValueId result = node.outputs[0];
    const bool separates_relu = node.relu && encoding(result).zero_point != 0;
    if (separates_relu) {
      node.relu = false;
      node.outputs[0] = add_value(result, encoding(result));
    }
    add(node);
    if (separates_relu) add_node(Op::kRelu, {node.outputs[0]}, result);
    return std::move(nodes_);
  }

 private:
  void add(Node node) {
    if (has_weights(node)) restore_zero_point(node);
    if (node.op == Op::kAveragePool) separate_from_pad(node);
    if (cannot_rescale(node)) {
      keep_encoding(node);
    } else if (is_wide(node)) {
      add_wide(node);
    } else {
      nodes_.push_back(std::move(node));
    }
    for (Node& added : nodes_) {
      if (added.op == Op::kConvTranspose) restore_channel_scales(added);
    }
  }

  // The quantiser gives a ConvTranspose's weights one scale. QNN also takes a QDQ model's per-channel scales.
  void restore_channel_scales(Node& node) {
    const Value weights = graph_.values[source_.inputs[1]];
    if (!weights.constant || !weights.qdq || node.attributes.integer("group", 1) != 1) return;
    const std::vector<float>& scales = weights.qdq->scales;
    const Tensor* bias = source_.input(2) ? floats_of(graph_, source_.inputs[2]) : nullptr;
    Shape order = axes_between(0, weights.shape.size());
    std::swap(order.at(0), order.at(1));
    const std::optional<Encoding> own = qdq_for_weights(permuted(*weights.constant, order), scales);
    if (scales.size() == 1 || !own || own->bits > 8 || (source_.input(2) && bias == nullptr)) return;

    const wire::Layout parts = split_at(weights.shape, 1);
    size_t i = 0;
    const auto steps = [&](float x) { return std::rint(x / scales[i++ / parts.inner % parts.channels]); };
    Tensor stored = mapped<int8_t>(*weights.constant, DataType::kInt8, steps);
    if (bias != nullptr) {
      const Encoding units = scaled({.scales = scales, .bits = 32, .is_signed = true}, read(node, 0).scale());
      Tensor sums(DataType::kInt32, bias->shape());
      for (size_t c = 0; c < units.scales.size(); ++c) {
        if (!(std::abs(bias->values<float>()[c] / units.scales[c]) < 0x1p31F)) return;
        sums.values<int32_t>()[c] = static_cast<int32_t>(std::rint(bias->values<float>()[c] / units.scales[c]));
      }
      node.inputs[2] = add_constant(std::move(sums), units);
    }
    node.inputs[1] = add_constant(std::move(stored), {.scales = scales, .is_signed = true});
  }

  // A QDQ model's asymmetric 8-bit weights take 9 bits once made symmetric. QNN accepts a zero point for weights with
  // one scale, so this restores it; but not for 16-bit activations, for which that kernel is too inexact.
  void restore_zero_point(Node& node) {
    const Value weights = graph_.values[node.inputs[1]];
    const std::vector<float>& scales = weights.encoding->scales;
    if (read(node, 0).bits != 8 || bits(node.outputs[0]) != 8) return;
    if (weights.encoding->bits != 16 || !are_equal(scales)) return;
    const auto [least, greatest] = std::ranges::minmax(weights.constant->values<int16_t>());
    const int zero_point = std::max(-least, 0);
    constexpr double kLeastMultiplier = 0x1p-22;  // a smaller one needs coarser steps for each channel
    if (greatest + zero_point > UINT8_MAX || multiplier_of(node) < kLeastMultiplier) return;
    const auto stored = [&](int16_t x) { return x + zero_point; };
    node.inputs[1] = add_constant(mapped<uint8_t, int16_t>(*weights.constant, DataType::kUint8, stored),
                                  {.scales = {scales.front()}, .zero_point = zero_point});
    const Value bias = graph_.values[node.inputs[2]];
    node.inputs[2] = add_constant(*bias.constant, {.scales = {bias.encoding->scale()}, .bits = 32, .is_signed = true});
  }

  // QNN would merge a Pad into the average pool after it, and get the means wrong. A multiplication by one stops that.
  void separate_from_pad(Node& pool) {
    const ValueId padded = pool.inputs[0];
    const auto pads = [&](const Node& node) { return node.outputs[0] == padded && node.op == Op::kPad; };
    if (std::ranges::none_of(graph_.nodes, pads)) return;
    pool.inputs[0] = add_value(padded, encoding(padded));
    add_node(Op::kMul, {padded, add_ones({1}, bits(padded))}, pool.inputs[0]);
  }

  void add_wide(Node node) {
    widen_inputs(node);
    const std::vector<ValueId> outputs = node.outputs;
    for (ValueId& id : node.outputs) {
      if (bits(id) == 8) id = add_value(id, widened(encoding(id)));
    }

    if (has_weights(node) && bits(node.inputs[1]) == 16 && !suits_wide_kernel(node.inputs[1])) {
      split_weights(node);
    } else if (node.op == Op::kMatMul && bits_read(node, 1) == 16) {
      multiply_wide(node);
    } else if (has_constant_gain(node)) {
      normalise(node);
    } else {
      nodes_.push_back(node);
    }

    for (size_t i = 0; i < outputs.size(); ++i) {
      if (node.outputs[i] != outputs[i]) convert(node.outputs[i], outputs[i]);
    }
  }

  // QNN's kernels for 16-bit weights are inexact where the weights use only their low bits.
  bool suits_wide_kernel(ValueId weights) const {
    return architecture_.wide_matmul && BytePlanes::of(*graph_.values[weights].constant).shift > 4;
  }

  Encoding encoding(ValueId id) const { return *graph_.values[id].encoding; }
  int bits(ValueId id) const { return graph_.values[id].encoding ? graph_.values[id].encoding->bits : 0; }
  Encoding read(const Node& node, size_t input) const { return encoding_read(graph_, node, input); }
  int bits_read(const Node& node, size_t input) const {
    return bits(node.inputs[input]) == 0 ? 0 : read(node, input).bits;
  }
  bool has_weights(const Node& node) const { return channels_of(graph_, node).has_value(); }

  // The requantisation multiplier, from a product's sums to its output. For weights, that of the first channel.
  double multiplier_of(const Node& node) const {
    return double{read(node, 0).scale()} * read(node, 1).scale() / encoding(node.outputs[0]).scale();
  }

  bool is_wide(const Node& node) const {
    bool wide = std::ranges::any_of(node.outputs, [&](ValueId id) { return bits(id) == 16; });
    for (size_t i = 0; i < node.inputs.size(); ++i) wide |= bits_read(node, i) == 16;
    return wide;
  }

  ValueId add_value(ValueId like, const Encoding& encoding) { return add_activation(graph_, like, encoding); }
  ValueId add_ones(const Shape& shape, int width) {
    return add_filled(graph_, source_.name + "/part", 1, shape, width);
  }

  ValueId add_constant(Tensor stored, const Encoding& encoding) {
    return add_encoded_constant(graph_, source_.name + "/part", std::move(stored), encoding);
  }

  ValueId add_operand(const Tensor& real) {
    const auto [low, high] = std::ranges::minmax(real.values<float>());
    return add_constant(quantised(real, spanning(low, high)), spanning(low, high));
  }

  Node& add_node(Op op, std::vector<ValueId> inputs, ValueId output) {
    return nodes_.emplace_back(quantised_node(source_.name, op, std::move(inputs), output));
  }

  void convert(ValueId from, ValueId to) { add_node(Op::kReshape, {from}, to).conversions[0] = encoding(to); }

  bool cannot_rescale(const Node& node) const {
    return (node.is(Trait::kSelects) || node.op == Op::kResize) && !node.inputs.empty() && bits(node.inputs[0]) != 0 &&
           !node.is(Trait::kReduction);
  }

  // Gives the outputs the input's encoding, and requantises afterwards. ONNX Runtime would merge a requantisation to
  // the same width back into the node, so that case is a multiplication by one.
  void keep_encoding(Node node) {
    const Encoding kept = read(node, 0);
    const std::vector<ValueId> outputs = node.outputs;
    for (ValueId& id : node.outputs) {
      if (bits(id) != 0 && !same_steps(encoding(id), kept)) id = add_value(id, kept);
    }
    nodes_.push_back(node);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (node.outputs[i] == outputs[i]) continue;
      if (bits(outputs[i]) == kept.bits) {
        add_node(Op::kMul, {node.outputs[i], add_ones({1}, kept.bits)}, outputs[i]);
      } else {
        convert(node.outputs[i], outputs[i]);
      }
    }
  }

  // Every input, but for weights and a MatMul's second operand, must be as wide as the output.
  void widen_inputs(Node& node) {
    const bool weighted = has_weights(node);
    for (size_t i = 0; i < (weighted ? 1 : node.inputs.size()); ++i) {
      if (bits_read(node, i) != 8 || node.role(i) == InputRole::kWeights) continue;
      node.conversions[i] = widened(read(node, i), weighted ? refine_bias(node) : kByte);
    }
  }

  // A bias is in units of the input's step, so that step can shrink only as far as the bias has room. Returns how far.
  int refine_bias(Node& node) {
    const Value bias = graph_.values[node.inputs[2]];
    const auto [low, high] = std::ranges::minmax(bias.constant->values<int32_t>());
    int factor = kByte;
    while (factor > 1 && std::max(-int64_t{low}, int64_t{high}) * factor > INT32_MAX / 2) factor /= 2;
    node.inputs[2] =
        add_constant(mapped<int32_t, int32_t>(*bias.constant, DataType::kInt32, [&](int32_t x) { return x * factor; }),
                     scaled(*bias.encoding, 1.0F / static_cast<float>(factor)));
    return factor;
  }

  // `major` is nearly the node's result, and `minor` the rest. Each has a margin of half of the result's range, so
  // neither saturates unless their sum would. `stretch`, from 1 to 2, coarsens their steps.
  void give_outputs(const Node& node, Node& major, Node& minor, float stretch) {
    const Encoding result = encoding(node.outputs[0]);
    const Encoding roomy{
        .scales = {result.scale() * stretch * 2}, .zero_point = (result.zero_point + kMiddle) / 2, .bits = 16};
    major.outputs = {add_value(node.outputs[0], roomy)};
    minor.outputs = {add_value(node.outputs[0], centred(result.scale() * stretch))};
    major.relu = minor.relu = false;
  }

  void add_sum(const Node& node, Node major, Node minor) {
    const std::vector parts{major.outputs[0], minor.outputs[0]};
    nodes_.push_back(std::move(major));
    nodes_.push_back(std::move(minor));
    add_node(Op::kAdd, parts, node.outputs[0]).relu = node.relu;
  }

  // One node for the weights' high bytes and one for their low bytes.
  void split_weights(const Node& node) {
    const Value weights = graph_.values[node.inputs[1]];
    const Value bias = graph_.values[node.inputs[2]];
    const auto with = [&](auto part, float unit) {
      Encoding narrow = scaled(*weights.encoding, unit);
      narrow.bits = 8;
      Node half = node;
      half.inputs[1] = add_constant(mapped<int8_t, int16_t>(*weights.constant, DataType::kInt8, part), narrow);
      return half;
    };
    const BytePlanes planes = BytePlanes::of(*weights.constant);
    const auto high_part = [&](int64_t value) { return planes.high(value); };
    const auto factor = static_cast<float>(planes.factor());
    Node major = with(high_part, factor);
    Node minor = with([&](int64_t value) { return planes.low(value); }, 1);
    // The quantiser's scales make each multiplier exact. A QDQ model's do not, but a per-tensor one can be matched.
    give_outputs(node, major, minor, are_equal(weights.encoding->scales) ? stretch_for(node) : 1);

    // The low bytes' finer units make up for what the high bytes' bias cannot be.
    const Encoding coarse = scaled(*bias.encoding, factor);
    major.inputs[2] = add_constant(mapped<int32_t, int32_t>(*bias.constant, DataType::kInt32, high_part), coarse);
    round_biases(graph_, major, architecture_);
    const std::span reachable = graph_.values[major.inputs[2]].constant->values<int32_t>();
    Tensor rest = *bias.constant;
    for (size_t i = 0; int32_t& value : rest.values<int32_t>())
      value = static_cast<int32_t>(value - int64_t{reachable[i++]} * planes.factor());
    minor.inputs[2] = add_constant(std::move(rest), *bias.encoding);
    add_sum(node, std::move(major), std::move(minor));
  }

  // Given two unsigned 16-bit operands, QNN would narrow the second to 8 bits. Newer chips keep all 16 bits of a
  // symmetric operand. On older chips, the NPU splits the operand into its nearest 8 bits and the remainder.
  void multiply_wide(Node node) {
    const Encoding wide = read(node, 1);
    if (architecture_.wide_matmul) {
      const auto [low, high] = interval_of(wide);
      node.conversions[1] = {.scales = {std::max(-low, high) / INT16_MAX}, .bits = 16, .is_signed = true};
      nodes_.push_back(std::move(node));
      return;
    }
    const ValueId operand = node.inputs[1];
    const Encoding coarse{.scales = {wide.scale() * kByte}, .zero_point = wide.zero_point / kByte};
    const Encoding fine{.scales = {wide.scale() * 2}, .zero_point = kByte / 2};
    const ValueId nearest = add_value(operand, coarse);
    const ValueId rest = add_value(operand, widened(fine));
    convert(operand, nearest);
    Node& difference = add_node(Op::kSub, {operand, nearest}, rest);
    difference.conversions[1] = widened(coarse);
    if (bits(operand) != 16) difference.conversions[0] = wide;

    Node major = node;
    major.inputs[1] = nearest;
    major.conversions.erase(1);
    Node minor = node;
    minor.inputs[1] = rest;
    minor.conversions[1] = fine;
    give_outputs(node, major, minor, stretch_for(node));
    add_sum(node, std::move(major), std::move(minor));
  }

  // What to divide the node's multiplier by, to leave it just above a number that the chip holds exactly.
  float stretch_for(const Node& node) const {
    if (architecture_.multiplier_bits == 0) return 1;
    int exponent = 0;
    const double mantissa = std::ldexp(std::frexp(multiplier_of(node), &exponent), architecture_.multiplier_bits);
    return static_cast<float>(mantissa / std::floor(mantissa) / (1 + 0x1p-18));
  }

  bool has_constant_gain(const Node& node) const {
    const auto is_constant = [&](ValueId id) {
      const Value& value = graph_.values[id];
      return value.constant && value.type == DataType::kFloat32 && element_count(value.shape) > 0;
    };
    return node.is(Trait::kRowNorm) && node.outputs.size() == 1 &&
           std::all_of(source_.inputs.begin() + 1, source_.inputs.end(), is_constant);
  }

  // A norm's gain may have only 8 bits, which would drown its small channels. So the norm gets a gain of one, and the
  // real gain and bias follow it.
  void normalise(const Node& node) {
    const std::shared_ptr<const Tensor> gain = graph_.values[source_.inputs[1]].constant;
    const ValueId result = node.outputs[0];
    const Shape shape = graph_.values[result].shape;
    const Shape row(shape.begin() + index_within(node.attributes.integer("axis", -1), shape.size()).value(),
                    shape.end());

    // No element of a normalised row exceeds the root of its length.
    const ValueId unit = add_value(result, centred(std::sqrt(static_cast<float>(element_count(row))) / INT16_MAX));
    Node& norm = add_node(node.op, {node.inputs[0], add_ones(row, 8)}, unit);
    norm.attributes = node.attributes;
    if (node.conversions.contains(0)) norm.conversions[0] = node.conversions.at(0);

    if (source_.inputs.size() < 3) {
      add_node(Op::kMul, {unit, add_operand(*gain)}, result).relu = node.relu;
      return;
    }
    const std::shared_ptr<const Tensor> bias = graph_.values[source_.inputs[2]].constant;
    const auto [least_bias, greatest_bias] = std::ranges::minmax(bias->values<float>());
    const auto [low, high] = interval_of(encoding(result));
    const ValueId product = add_value(result, spanning(low - greatest_bias, high - least_bias));
    add_node(Op::kMul, {unit, add_operand(*gain)}, product);
    add_node(Op::kAdd, {product, add_operand(*bias)}, result).relu = node.relu;
  }

  Graph& graph_;
  const Node& source_;
  const Architecture& architecture_;
  std::vector<Node> nodes_;
};

}  // namespace

std::vector<Node> in_native_widths(Graph& graph, Node node, const Node& source, const Architecture& architecture) {
  return WidthRewriter(graph, source, architecture).rewrite(std::move(node));
}

}  // namespace hexane::qnn
