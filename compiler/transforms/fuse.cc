// Folds per-channel affine ops into weights, and Relus into their producers.
#include <cmath>
#include <unordered_map>
#include <utility>

#include "compiler/ir/qdq.h"
#include "compiler/transforms/passes.h"
#include "compiler/transforms/rewriter.h"
#include "runtime/base/arrays.h"

namespace hexane {
namespace {

// output = input * gain + offset, for each channel.
struct Affine {
  std::vector<float> gains;
  std::vector<float> offsets;
};

std::optional<Affine> as_affine(const Graph& graph, const Node& node, ValueId input, size_t axis) {
  const Shape& shape = graph.values[input].shape;
  const int64_t channels = shape[axis];
  if (graph.values[node.outputs[0]].shape != shape) return std::nullopt;

  if (node.op == Op::kConv) {
    const bool pointwise = std::ranges::all_of(
        node.window.axes, [](const Window::Axis& a) { return a.kernel == 1 && a.stride == 1 && a.pad_before == 0; });
    if (axis != 1 || !pointwise || node.attributes.integer("group", 1) != channels) return std::nullopt;
    return Affine{vector_of(*graph.values[node.inputs[1]].constant), vector_of(*graph.values[node.inputs[2]].constant)};
  }

  const Op op = node.op;
  if (op != Op::kAdd && op != Op::kSub && op != Op::kMul && op != Op::kDiv) return std::nullopt;
  const bool first = node.inputs[0] == input;
  const Tensor* operand = floats_of(graph, node.inputs[first ? 1 : 0]);
  if (operand == nullptr || (op == Op::kDiv && !first)) return std::nullopt;
  const size_t missing = shape.size() - operand->shape().size();
  const int64_t along_channels = axis >= missing ? operand->shape()[axis - missing] : 1;
  if (element_count(operand->shape()) != along_channels) return std::nullopt;

  std::vector<float> values = vector_of(broadcast(operand->reshaped({along_channels}), {channels}));
  for (float& value : values) {
    value = op == Op::kDiv ? 1 / value : op == Op::kSub && first ? -value : value;
    if (!std::isfinite(value)) return std::nullopt;
  }
  if (op == Op::kMul || op == Op::kDiv) return Affine{values, std::vector<float>(channels)};
  return Affine{std::vector<float>(channels, op == Op::kSub && !first ? -1 : 1), values};
}

void apply(const Affine& affine, Graph& graph, Node& node) {
  Tensor weights = *graph.values[node.inputs[1]].constant;
  Tensor bias = *graph.values[node.inputs[2]].constant;
  const size_t row = weights.values<float>().size() / affine.gains.size();
  for (size_t c = 0; c < affine.gains.size(); ++c) {
    for (float& weight : weights.values<float>().subspan(c * row, row)) weight *= affine.gains[c];
    bias.values<float>()[c] = bias.values<float>()[c] * affine.gains[c] + affine.offsets[c];
  }
  // The model's own integers stay, under other scales.
  std::optional<Encoding> qdq = graph.values[node.inputs[1]].qdq;
  if (qdq) {
    for (size_t c = 0; c < affine.gains.size(); ++c)
      qdq->scales[c] *= affine.gains[c] != 0 ? std::abs(affine.gains[c]) : 1;
    qdq = qdq_for_weights(weights, qdq->scales);
  }
  graph.replace_weights(node, std::move(weights), std::move(bias));
  graph.values[node.inputs[1]].qdq = qdq;
}

class Fuser {
 public:
  explicit Fuser(Graph& graph) : graph_(graph), uses_(count_uses(graph)) {}

  void run() {
    for (const Node& node : std::exchange(graph_.nodes, {})) {
      const auto absorbed = std::ranges::find_if(node.inputs, [&](ValueId id) { return absorb(id, node); });
      const size_t position = absorbed != node.inputs.end() ? producers_[*absorbed] : graph_.nodes.size();
      if (position == graph_.nodes.size()) graph_.nodes.push_back(node);
      graph_.nodes[position].outputs = node.outputs;
      if (node.stays_float()) graph_.nodes[position].float_reason = node.float_reason;
      producers_[node.outputs[0]] = position;
    }
  }

 private:
  // The value's producer. Null unless the value has one reader and no QDQ encoding.
  Node* sole_producer(ValueId id) {
    return uses_[id] == 1 && producers_.contains(id) && !graph_.values[id].qdq ? &graph_.nodes[producers_[id]]
                                                                               : nullptr;
  }

  bool absorb(ValueId id, const Node& reader) {
    Node* producer = sole_producer(id);
    if (producer == nullptr) return false;
    if (reader.op == Op::kRelu) return absorb_relu(producer);
    const std::optional<Channels> channels = channels_of(graph_, *producer);
    if (!channels || producer->relu) return false;
    const std::optional<Affine> affine = as_affine(graph_, reader, id, channels->output_axis);
    if (!affine || (channels_of(graph_, reader) && graph_.values[reader.inputs[1]].qdq)) return false;
    apply(*affine, graph_, *producer);
    producer->relu = reader.relu;
    return true;
  }

  // A Relu may as well come before a max pool or a rearrangement, where it spares their encoding the negative values.
  bool absorb_relu(Node* producer) {
    std::vector<ValueId> passed;
    while (producer != nullptr && producer->is(Trait::kSelects) && producer->outputs.size() == 1) {
      producer = sole_producer(passed.emplace_back(producer->inputs[0]));
    }
    if (producer == nullptr || !producer->is(Trait::kAbsorbsRelu)) return false;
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
  remove_unused(graph);
}

}  // namespace hexane
