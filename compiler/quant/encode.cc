#include "compiler/quant/encode.h"

#include <set>

#include "runtime/base/error.h"

namespace hexane {
namespace {

Encoding symmetric(const Encoding& encoding) {
  const int largest = (1 << encoding.bits) - 1;
  const int middle = centred_zero_point(largest);
  const int reach = std::max(encoding.zero_point, largest - encoding.zero_point);
  return {{encoding.scale() * static_cast<float>(reach) / static_cast<float>(largest - middle)}, middle, encoding.bits};
}

bool has_finite_constants(const Graph& graph, const Node& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const Value& value = graph.values[node.inputs[i]];
    if (!value.constant || value.type != DataType::kFloat32 || node.role(i) == InputRole::kParameter) continue;
    if (!std::ranges::all_of(value.constant->values<float>(), [](float x) { return std::isfinite(x); })) return false;
  }
  return true;
}

// Engines apply the gain and bias of such a norm at 16 bits, in steps of their own.
bool is_wide_norm(const Graph& graph, const Node& node, int bits) {
  return bits == 16 && node.is(Trait::kRowNorm) && activations_of(graph, node).size() == 2;
}

// The shared-encoding groups that nothing reads but MatMuls, as their second operand.
std::set<ValueId> second_operands(const Graph& graph, const Flow& flow) {
  std::set<ValueId> operands;
  std::vector<ValueId> others = graph.outputs;
  for (const Node& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId group = flow.group[node.inputs[i]];
      if (i == 1 && multiplies_activations(graph, node)) {
        operands.insert(group);
      } else if (group != flow.group[node.outputs[0]]) {
        others.push_back(group);
      }
    }
  }
  for (const ValueId id : others) operands.erase(flow.group[id]);
  return operands;
}

class Encoder {
 public:
  Encoder(const Ranges& ranges, const Widths& widths, const Capabilities& capabilities, WeightRounder& rounder)
      : ranges_(ranges), widths_(widths), capabilities_(capabilities), rounder_(rounder), graph_(ranges.graph()) {
    if (capabilities.symmetric_matmul) symmetric_ = second_operands(graph_, ranges.flow());
    std::ranges::for_each(graph_.ties, std::bind_front(&Encoder::share_encoding, this));
  }

  Encoded run() && {
    for (const ValueId id : graph_.inputs) encode_activation(id);
    std::vector<double> weight_noise;
    weight_noise.reserve(graph_.nodes.size());
    for (size_t position = 0; position < graph_.nodes.size(); ++position) {
      for (const ValueId id : graph_.nodes[position].outputs) encode_activation(id);
      weight_noise.push_back(within(graph_.nodes[position].description(), [&] { return encode_node(position); }));
    }
    return {std::move(graph_), std::move(clamp_ranges_), std::move(weight_noise)};
  }

 private:
  ValueId group(ValueId id) const { return ranges_.flow().group[id]; }

  // Were a state rounded in two ways, it would drift a little with every run.
  void share_encoding(Tie tie) {
    const std::array ids{tie.input, tie.output};
    const auto is_free = [&](ValueId id) {
      return is_activation(graph_.values[id]) && ranges_.is_finite(id) && !graph_.values[group(id)].qdq;
    };
    if (!std::ranges::all_of(ids, is_free)) return;
    std::vector<float> ends;
    for (const ValueId id : ids) {
      const Encoding own = tied_.contains(group(id)) ? tied_.at(group(id)) : ranges_.encoding(id, 16);
      for (const int stored : {0, UINT16_MAX})
        ends.push_back(static_cast<float>(stored - own.zero_point) * own.scale());
    }
    Encoding shared = Histogram(ends).within().full_range(16);
    if (symmetric_.erase(group(tie.input)) + symmetric_.erase(group(tie.output)) > 0) shared = symmetric(shared);
    for (const ValueId id : ids) tied_.insert_or_assign(group(id), shared);
  }

  void encode_activation(ValueId id) {
    Value& value = graph_.values[id];
    if (!is_activation(value) || !ranges_.is_finite(id)) return;
    const bool is_tied = tied_.contains(group(id)) && widths_.values[id] == 16;
    value.encoding = is_tied ? tied_.at(group(id)) : ranges_.encoding(id, widths_.values[id]);
    const Interval range = ranges_.clamp_range(id, widths_.values[id]);
    if (std::isfinite(range.low) || std::isfinite(range.high)) clamp_ranges_[id] = range;
    if (symmetric_.contains(group(id)) && !graph_.values[group(id)].qdq) value.encoding = symmetric(*value.encoding);
  }

  double encode_node(size_t position) {
    Node& node = graph_.nodes[position];
    if (channels_of(graph_, node) && !has_finite_constants(graph_, node)) fail("its weights have infinities or NaNs");
    node.quantised =
        ranges_.is_finite(node) && (capabilities_.takes_float_constants || has_finite_constants(graph_, node));
    if (!node.quantised) return 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      const bool is_narrowed = i == 1 && !capabilities_.wide_matmul && widths_.weights[position] < 16 &&
                               multiplies_activations(graph_, node);
      const int bits = is_narrowed ? 8 : widths_.nodes[position];
      if (is_activation(graph_.values[id]) && bits != 0 && bits != widths_.values[id])
        node.conversions[i] = ranges_.encoding(id, bits);
    }
    if (channels_of(graph_, node)) return rounder_.quantise(graph_, node, widths_.weights[position], capabilities_);
    const int bits = widths_.values[node.outputs[0]];
    if (capabilities_.takes_float_constants || is_wide_norm(graph_, node, bits)) return 0;
    for (size_t i = 0; i < node.inputs.size(); ++i) encode_constant(node, i, bits);
    return 0;
  }

  // With one scale for the whole tensor.
  void encode_constant(Node& node, size_t input, int bits) {
    const Value value = graph_.values[node.inputs[input]];
    const InputRole role = node.role(input);
    if (!value.constant || value.type != DataType::kFloat32 || role == InputRole::kParameter) return;

    const auto replace = [&](Tensor stored, const Encoding& encoding) {
      node.inputs[input] = add_encoded_constant(graph_, node.name + "/operand", std::move(stored), encoding);
    };
    if (role == InputRole::kBias && graph_.values[node.inputs[0]].encoding && graph_.values[node.inputs[1]].encoding) {
      const float scale = encoding_read(graph_, node, 0).scale() * encoding_read(graph_, node, 1).scale();
      return replace(
          mapped<int32_t>(*value.constant, DataType::kInt32, [&](float x) { return quantise_bias(x, scale); }),
          {.scales = {scale}, .bits = 32, .is_signed = true});
    }

    const std::optional<Encoding>& output = graph_.values[node.outputs[0]].encoding;
    if (role == InputRole::kWeights && !(value.qdq && value.qdq->bits == 16)) bits = 8;
    const Encoding encoding = output && moves_input(node, node.inputs[input]) ? *output
                              : value.qdq && value.qdq->scales.size() == 1 && value.qdq->bits <= 16
                                  ? ranges_.encoding(node.inputs[input], bits)
                                  : Histogram(value.constant->values<float>()).within().full_range(bits);
    replace(quantised(*value.constant, encoding), encoding);
  }

  const Ranges& ranges_;
  const Widths& widths_;
  const Capabilities& capabilities_;
  WeightRounder& rounder_;
  Graph graph_;
  ClampRanges clamp_ranges_;
  std::set<ValueId> symmetric_;       // groups
  std::map<ValueId, Encoding> tied_;  // by group
};

}  // namespace

Encoded encode(const Ranges& ranges, const Widths& widths, const Capabilities& capabilities, WeightRounder& rounder) {
  return Encoder(ranges, widths, capabilities, rounder).run();
}

}  // namespace hexane
