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

Projection projection_behind(const Graph& graph, const Links& links, ValueId id) {
  const std::string& name = graph.values[id].name;
  Projection found;
  const auto step_back = [&](Op op, std::initializer_list<std::string_view> attributes) -> const Node* {
    const Node* node = links.producer(id, op);
    if (node == nullptr || (!found.nodes.empty() && links.sole_reader(id) == nullptr)) return nullptr;
    require_plain(*node, attributes);
    id = node->inputs[0];
    return found.nodes.emplace_back(node);
  };

  found.rope = step_back(Op::kRope, {});
  if (step_back(Op::kReshape, {}) != nullptr) {
    found.norm = step_back(Op::kRMSNormalization, {"epsilon"});
    if (found.norm == nullptr || step_back(Op::kReshape, {}) == nullptr)
      refuse("'{}' is reshaped, but not for a norm of each head", name);
  }
  const ValueId part = id;
  const Node* split = step_back(Op::kSplit, {"axis"});
  found.linear = step_back(Op::kLinear, {});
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
      queries(projection_behind(graph, links, node->inputs[0])),
      keys(projection_behind(graph, links, node->inputs[1])),
      values(projection_behind(graph, links, node->inputs[2])) {
  require_plain(*node, {"scale", "score_range", "query_length"});
  heads = graph.values[node->inputs[0]].shape.back() / head_dim;
  const auto rotates_whole_heads = [&](const Projection& projection) {
    return projection.rope != nullptr && graph.values[projection.rope->inputs[1]].shape == Shape{head_dim / 2} &&
           (projection.norm == nullptr || graph.values[projection.norm->inputs[0]].shape.back() == head_dim);
  };
  if (!rotates_whole_heads(queries) || !rotates_whole_heads(keys) || !values.is_direct())
    refuse("{} must have RoPE on the whole of each query and key, and nothing on its values", node->description());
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

}  // namespace hexane
