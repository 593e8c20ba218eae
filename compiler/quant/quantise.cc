#include "compiler/quant/quantise.h"

#include <cmath>
#include <ranges>

#include "compiler/quant/weights.h"
#include "compiler/quant/widths.h"
#include "runtime/base/error.h"
#include "runtime/base/quantisation.h"

namespace hexane {
namespace {

using Role = ops::Onnx::Role;

// The values whose extremes reach the model's outputs unchanged.
std::vector<bool> find_results(const Graph& graph) {
  std::vector<bool> result(graph.values.size());
  for (const ValueId id : graph.outputs) result[id] = true;
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (node.selects() && result[node.outputs[0]]) result[node.inputs[0]] = true;
  }
  return result;
}

template <typename Stored>
Tensor mapped(const Tensor& tensor, DataType type, auto convert) {
  Tensor stored(type, tensor.shape());
  std::ranges::transform(tensor.values<float>(), stored.values<Stored>().begin(), convert);
  return stored;
}

class Quantiser {
 public:
  Quantiser(Graph& graph, const Statistics& statistics, const Goal& goal, const Abilities& abilities)
      : graph_(graph),
        statistics_(statistics),
        abilities_(abilities),
        flow_(graph),
        widths_(graph, flow_, goal, {}, abilities),
        is_result_(find_results(graph)) {}

  void run() {
    for (const ValueId id : graph_.inputs) encode_activation(id);
    for (size_t position = 0; position < graph_.nodes.size(); ++position)
      within(graph_.nodes[position].description(), [&] { quantise_node(position); });
  }

 private:
  void quantise_node(size_t position) {
    Node& node = graph_.nodes[position];
    for (const ValueId id : node.outputs) encode_activation(id);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      const bool narrowed = i == 1 && !abilities_.wide_matmul && multiplies_activations(graph_, node);
      const int bits = narrowed ? 8 : widths_.nodes[position];
      if (is_activation(graph_.values[id]) && bits != 0 && bits != widths_.values[id])
        node.conversions[i] = encoding(id, bits);
    }
    if (channels_of(graph_, node)) {
      quantise_weights(graph_, node, statistics_, widths_.weights[position], abilities_);
    } else if (!abilities_.takes_float_constants) {
      for (size_t i = 0; i < node.inputs.size(); ++i) quantise_constant(node, i, widths_.values[node.outputs[0]]);
    }
    node.quantised = true;
  }

  // A result's largest values are its answer, such as the top class, so they are never clipped.
  Encoding encoding(ValueId id, int bits) const {
    const Value& leader = graph_.values[flow_.leader[id]];
    if (leader.constant) {
      Histogram histogram;
      histogram.add(leader.constant->values<float>());
      return histogram.full_range(bits);
    }
    const Histogram& histogram = statistics_.histograms.at(leader.name);
    return is_result_[flow_.leader[id]] || bits > 8 ? histogram.full_range(bits) : histogram.least_error(bits);
  }

  void encode_activation(ValueId id) {
    if (is_activation(graph_.values[id])) graph_.values[id].encoding = encoding(id, widths_.values[id]);
  }

  // With one scale for the whole tensor.
  void quantise_constant(Node& node, size_t input, int bits) {
    const std::shared_ptr<const Tensor> constant = graph_.values[node.inputs[input]].constant;
    const auto* foreign = std::get_if<ops::Onnx>(&node.op);
    const Role role = foreign != nullptr ? foreign->role(input) : Role::kOperand;
    if (!constant || constant->type() != DataType::kFloat32 || role == Role::kParameter) return;

    const auto replace = [&](Tensor stored, const Encoding& encoding) {
      node.inputs[input] = graph_.add_constant(node.name + "/operand", std::move(stored));
      graph_.values[node.inputs[input]].encoding = encoding;
    };
    Histogram histogram;
    histogram.add(constant->values<float>());
    if (role == Role::kBias && graph_.values[node.inputs[0]].encoding && graph_.values[node.inputs[1]].encoding) {
      const float scale = encoding_read(graph_, node, 0).scale() * graph_.values[node.inputs[1]].encoding->scale();
      return replace(mapped<int32_t>(*constant, DataType::kInt32, [&](float x) { return quantise_bias(x, scale); }),
                     {.scales = {scale}, .bits = 32, .is_signed = true});
    }
    const Encoding encoding = histogram.full_range(role == Role::kWeights ? 8 : bits);
    const auto stored = [&]<typename T>(T, DataType type) {
      return mapped<T>(*constant, type,
                       [&](float x) { return quantise_to<T>(x, encoding.scale(), encoding.zero_point); });
    };
    replace(encoding.bits == 8 ? stored(uint8_t{}, DataType::kUint8) : stored(uint16_t{}, DataType::kUint16), encoding);
  }

  Graph& graph_;
  const Statistics& statistics_;
  const Abilities& abilities_;
  const Flow flow_;
  const Widths widths_;
  const std::vector<bool> is_result_;
};

}  // namespace

Graph quantise(const Graph& source, const Statistics& statistics, const Goal& goal, const Abilities& abilities) {
  Graph graph = source;
  Quantiser(graph, statistics, goal, abilities).run();
  return graph;
}

}  // namespace hexane
