#include "compiler/models/layers.h"

#include "compiler/ir/unsupported.h"

namespace hexane {

void require_plain(const Node& node, std::initializer_list<std::string_view> attributes) {
  if (node.relu) refuse("{} ends in a Relu, which no language model's kernel has", node.description());
  for (const auto& [name, value] : node.attributes) {
    if (std::ranges::count(attributes, name) == 0)
      refuse("{} has the attribute '{}', which no language model's kernel has", node.description(), name);
  }
}

namespace {

// Steps from a value to the input of the node that makes it, if that is of this op, and only the last node reads it.
const Node* step_back(const Links& links, ValueId& id, std::vector<const Node*>& nodes, Op op,
                      std::initializer_list<std::string_view> attributes = {}) {
  const Node* node = links.producer(id, op);
  if (node == nullptr || (!nodes.empty() && links.sole_reader(id) == nullptr)) return nullptr;
  require_plain(*node, attributes);
  id = node->inputs[0];
  return nodes.emplace_back(node);
}

}  // namespace

const Node* head_norm_behind(const Graph& graph, const Links& links, ValueId& id, std::vector<const Node*>& nodes) {
  const std::string& name = graph.values[id].name;
  if (step_back(links, id, nodes, Op::kReshape) == nullptr) return nullptr;
  const Node* norm = step_back(links, id, nodes, Op::kRMSNormalization, {"epsilon"});
  if (norm == nullptr || step_back(links, id, nodes, Op::kReshape) == nullptr)
    refuse("'{}' is reshaped, but not for a norm of each head", name);
  return norm;
}

Projection projection_behind(const Graph& graph, const Links& links, ValueId id) {
  const std::string& name = graph.values[id].name;
  Projection found;
  found.rope = step_back(links, id, found.nodes, Op::kRope, {"short_context"});
  found.norm = head_norm_behind(graph, links, id, found.nodes);
  const ValueId part = id;
  const Node* split = step_back(links, id, found.nodes, Op::kSplit, {"axis"});
  found.linear = step_back(links, id, found.nodes, Op::kLinear);
  const LazyWeights* weights = found.linear != nullptr ? graph.values[found.linear->inputs[1]].weights.get() : nullptr;
  if (weights == nullptr) refuse("'{}' does not come straight from a projection", name);
  found.nodes.pop_back();

  const std::vector<ValueId>& outputs = (split != nullptr ? split : found.linear)->outputs;
  const auto width = [&](ValueId output) { return graph.values[output].shape.back(); };
  if (!std::ranges::equal(outputs, weights->parts, {}, width, &LazyWeights::Part::rows))
    refuse("'{}' is not the output of just one of the matrices of {}", name, found.linear->description());
  found.part = std::ranges::find(outputs, part) - outputs.begin();
  return found;
}

AttentionLayer::AttentionLayer(const Graph& graph, const Links& links, const Node& attention)
    : node(&attention),
      kv_heads(graph.values[node->inputs[3]].shape[1]),
      context(graph.values[node->inputs[3]].shape[2]),
      head_dim(graph.values[node->inputs[3]].shape[3]),
      slides(node->attributes.contains("window")),
      window(node->attributes.integer("window", context)),
      queries(projection_behind(graph, links, node->inputs[0])),
      keys(projection_behind(graph, links, node->inputs[1])),
      values(projection_behind(graph, links, node->inputs[2])) {
  require_plain(*node, {"scale", "window", "score_range", "query_length"});
  heads = graph.values[node->inputs[0]].shape.back() / head_dim;
  const auto takes_whole_heads = [&](const Projection& projection) {
    return (projection.rope == nullptr || graph.values[projection.rope->inputs[1]].shape == Shape{head_dim / 2}) &&
           (projection.norm == nullptr || graph.values[projection.norm->inputs[0]].shape.back() == head_dim);
  };
  if (!takes_whole_heads(queries) || !takes_whole_heads(keys) || !queries.rope != !keys.rope || !values.is_direct()) {
    refuse("{} must have RoPE on the whole of each query and key or on neither, and nothing on its values",
           node->description());
  }
  for (const ValueId id : node->inputs) {
    if (links.sole_reader(id) == nullptr) refuse("{} shares '{}'", node->description(), graph.values[id].name);
  }
}

std::vector<AttentionLayer> attention_layers(const Graph& graph, const Links& links) {
  std::vector<AttentionLayer> layers;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::kCachedAttention) layers.emplace_back(graph, links, node);
  }
  return layers;
}

int64_t head_size_of(const Graph& graph, const Links& links, ValueId id) {
  if (const Node* gate = links.producer(id, Op::kMul)) id = gate->inputs[1];
  if (const Node* attention = links.producer(id, Op::kCachedAttention))
    return graph.values[attention->inputs.back()].shape.back();
  const Node* join = links.producer(id, Op::kReshape);
  return join != nullptr ? graph.values[join->inputs[0]].shape.back() : 0;
}

std::vector<ValueId> kv_caches(const Graph& graph) {
  std::vector<ValueId> caches;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::kCachedAttention) caches.push_back(node.inputs.back());
  }
  return caches;
}

const Node* first_recurrent_node(const Graph& graph) {
  const auto found = std::ranges::find_if(graph.nodes, [&](const Node& node) {
    return node.op != Op::kCachedAttention && graph.values[node.inputs.back()].is_state;
  });
  return found != graph.nodes.end() ? &*found : nullptr;
}

}  // namespace hexane
