#include "compiler/quant/quantise.h"

#include <cmath>
#include <ranges>

#include "compiler/quant/weights.h"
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
  Quantiser(Graph& graph, const Statistics& statistics, const Recipe& recipe)
      : graph_(graph), statistics_(statistics), recipe_(recipe), is_result_(find_results(graph)) {}

  void run() {
    for (const ValueId id : graph_.inputs) encode_activation(id);
    for (Node& node : graph_.nodes) within(node.description(), [&] { quantise_node(node); });
  }

 private:
  void quantise_node(Node& node) {
    const bool weighted = channels_of(graph_, node).has_value();
    for (size_t i = 0; i < node.inputs.size() && !weighted; ++i) quantise_constant(node, i);
    const std::optional<Encoding> inherited = node.selects() ? graph_.values[node.inputs[0]].encoding : std::nullopt;
    for (const ValueId id : node.outputs) {
      if (inherited) {
        graph_.values[id].encoding = inherited;
      } else {
        encode_activation(id);
      }
    }
    if (weighted) quantise_weights(graph_, node, statistics_, recipe_);
    node.quantised = true;
  }

  // A result's largest values are its answer, such as the top class, so they are never clipped.
  void encode_activation(ValueId id) {
    Value& value = graph_.values[id];
    if (value.type != DataType::kFloat32) return;
    const Histogram& histogram = statistics_.histograms.at(value.name);
    const int bits = recipe_.activation_bits;
    value.encoding = is_result_[id] || bits > 8 ? histogram.full_range(bits) : histogram.least_error(bits);
  }

  // With one scale for the whole tensor.
  void quantise_constant(Node& node, size_t input) {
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
      const float scale =
          graph_.values[node.inputs[0]].encoding->scale() * graph_.values[node.inputs[1]].encoding->scale();
      return replace(mapped<int32_t>(*constant, DataType::kInt32, [&](float x) { return quantise_bias(x, scale); }),
                     {.scales = {scale}, .bits = 32, .is_signed = true});
    }
    const Encoding encoding = histogram.full_range(role == Role::kWeights ? 8 : recipe_.activation_bits);
    const auto stored = [&]<typename T>(T, DataType type) {
      return mapped<T>(*constant, type,
                       [&](float x) { return quantise_to<T>(x, encoding.scale(), encoding.zero_point); });
    };
    replace(encoding.bits == 8 ? stored(uint8_t{}, DataType::kUint8) : stored(uint16_t{}, DataType::kUint16), encoding);
  }

  Graph& graph_;
  const Statistics& statistics_;
  const Recipe& recipe_;
  const std::vector<bool> is_result_;
};

}  // namespace

Graph quantise(Graph graph, const Statistics& statistics, const Recipe& recipe) {
  Quantiser(graph, statistics, recipe).run();
  return graph;
}

}  // namespace hexane
