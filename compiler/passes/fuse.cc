#include "compiler/passes/fuse.h"

#include <unordered_map>

#include "compiler/graph/arrays.h"

namespace hexane {
namespace {

// output = input * gain + offset, for each channel.
struct Affine {
  std::vector<float> gains;
  std::vector<float> offsets;
};

std::vector<float> floats(const Tensor& tensor) {
  return {tensor.values<float>().begin(), tensor.values<float>().end()};
}

std::optional<Affine> as_affine(const Graph& graph, const Node& node, ValueId input, size_t axis) {
  const Shape& shape = graph.values[input].shape;
  const int64_t channels = shape[axis];
  if (graph.values[node.outputs[0]].shape != shape) return std::nullopt;

  if (const auto* conv = std::get_if<ops::Conv>(&node.op)) {
    const bool pointwise = std::ranges::all_of(conv->window.axes, [](const ops::Window::Axis& a) {
      return a.kernel == 1 && a.stride == 1 && a.pad_before == 0;
    });
    if (axis != 1 || !pointwise || conv->groups != channels) return std::nullopt;
    return Affine{floats(*graph.values[node.inputs[1]].constant), floats(*graph.values[node.inputs[2]].constant)};
  }

  if (!std::holds_alternative<ops::Add>(node.op)) return std::nullopt;
  const Tensor* addend = graph.values[node.inputs[node.inputs[0] == input ? 1 : 0]].constant.get();
  if (addend == nullptr) return std::nullopt;
  const size_t missing = shape.size() - addend->shape().size();
  const int64_t along_channels = axis >= missing ? addend->shape()[axis - missing] : 1;
  if (element_count(addend->shape()) != along_channels) return std::nullopt;
  return Affine{std::vector<float>(channels, 1), floats(broadcast(addend->reshaped({along_channels}), {channels}))};
}

void apply(const Affine& affine, Graph& graph, Node& node) {
  Tensor weights = *graph.values[node.inputs[1]].constant;
  Tensor bias = *graph.values[node.inputs[2]].constant;
  const size_t row = weights.values<float>().size() / affine.gains.size();
  for (size_t c = 0; c < affine.gains.size(); ++c) {
    for (float& weight : weights.values<float>().subspan(c * row, row)) weight *= affine.gains[c];
    bias.values<float>()[c] = bias.values<float>()[c] * affine.gains[c] + affine.offsets[c];
  }
  graph.replace_weights(node, std::move(weights), std::move(bias));
}

bool absorb(Graph& graph, Node& producer, const Node& reader) {
  if (std::holds_alternative<ops::Relu>(reader.op) && producer.absorbs_relu()) {
    producer.relu = true;
  } else {
    const std::optional<Channels> channels = channels_of(graph, producer);
    if (!channels || producer.relu) return false;
    const std::optional<Affine> affine = as_affine(graph, reader, producer.outputs[0], channels->output_axis);
    if (!affine) return false;
    apply(*affine, graph, producer);
  }
  producer.outputs = reader.outputs;
  return true;
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  for (const ValueId id : graph.outputs) ++uses[id];
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) ++uses[id];
  }
  return uses;
}

}  // namespace

void fuse(Graph& graph) {
  std::vector<int> uses = count_uses(graph);
  std::vector<Node> kept;
  std::unordered_map<ValueId, size_t> producer;
  for (Node& node : graph.nodes) {
    const auto absorbed = std::ranges::find_if(node.inputs, [&](ValueId id) {
      return uses[id] == 1 && producer.contains(id) && absorb(graph, kept[producer[id]], node);
    });
    const size_t position = absorbed != node.inputs.end() ? producer[*absorbed] : kept.size();
    if (position == kept.size()) kept.push_back(std::move(node));
    producer[kept[position].outputs[0]] = position;
  }
  graph.nodes = std::move(kept);

  uses = count_uses(graph);
  for (size_t id = 0; id < uses.size(); ++id) {
    if (uses[id] == 0) graph.values[id].constant.reset();
  }
}

}  // namespace hexane
