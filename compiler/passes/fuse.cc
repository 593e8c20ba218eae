#include "compiler/passes/fuse.h"

#include <unordered_map>
#include <utility>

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

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  for (const ValueId id : graph.outputs) ++uses[id];
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) ++uses[id];
  }
  return uses;
}

class Fuser {
 public:
  explicit Fuser(Graph& graph) : graph_(graph), uses_(count_uses(graph)) {}

  void run() {
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    for (Node& node : nodes) {
      const auto absorbed = std::ranges::find_if(node.inputs, [&](ValueId id) { return absorb(id, node); });
      const size_t position = absorbed != node.inputs.end() ? producers_[*absorbed] : graph_.nodes.size();
      if (position == graph_.nodes.size()) graph_.nodes.push_back(node);
      graph_.nodes[position].outputs = node.outputs;
      producers_[node.outputs[0]] = position;
    }
  }

 private:
  // Null unless a node produces the value and only one reads it.
  Node* sole_producer(ValueId id) {
    return uses_[id] == 1 && producers_.contains(id) ? &graph_.nodes[producers_[id]] : nullptr;
  }

  bool absorb(ValueId id, const Node& reader) {
    Node* producer = sole_producer(id);
    if (producer == nullptr) return false;
    if (std::holds_alternative<ops::Relu>(reader.op)) return absorb_relu(producer);
    const std::optional<Channels> channels = channels_of(graph_, *producer);
    if (!channels || producer->relu) return false;
    const std::optional<Affine> affine = as_affine(graph_, reader, id, channels->output_axis);
    if (affine) apply(*affine, graph_, *producer);
    return affine.has_value();
  }

  // A Relu may as well come before a max pool or a reshape, where it spares their encoding the negative values.
  bool absorb_relu(Node* producer) {
    std::vector<ValueId> passed;
    while (producer != nullptr && producer->selects() && producer->keeps_gains()) {
      producer = sole_producer(passed.emplace_back(producer->inputs[0]));
    }
    if (producer == nullptr || !producer->absorbs_relu()) return false;
    producer->relu = true;
    for (const ValueId id : passed) graph_.values[id].name = graph_.names.unique(graph_.values[id].name + "/relu");
    return true;
  }

  Graph& graph_;
  const std::vector<int> uses_;
  std::unordered_map<ValueId, size_t> producers_;
};

}  // namespace

void fuse(Graph& graph) {
  Fuser(graph).run();
  const std::vector<int> uses = count_uses(graph);
  for (size_t id = 0; id < uses.size(); ++id) {
    if (uses[id] == 0) graph.values[id].constant.reset();
  }
}

}  // namespace hexane
