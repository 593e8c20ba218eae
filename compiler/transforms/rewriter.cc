#include "compiler/transforms/rewriter.h"

#include <ranges>
#include <utility>

#include "runtime/base/error.h"

namespace hexane {

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  for (const ValueId id : graph.outputs) ++uses[id];
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) ++uses[id];
  }
  return uses;
}

void remove_unused(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  const auto is_dead = [&](const Node& node) {
    return std::ranges::none_of(node.outputs, [&](ValueId id) { return bool{needed[id]}; });
  };
  for (const ValueId id : graph.outputs) needed[id] = true;
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (is_dead(node)) continue;
    for (const ValueId id : node.inputs) needed[id] = true;
  }
  std::erase_if(graph.nodes, is_dead);
  for (size_t id = 0; id < needed.size(); ++id) {
    if (!needed[id]) graph.values[id].constant.reset();
  }
}

Rewriter::Rewriter(Graph& graph) : graph_(graph), uses_(count_uses(graph)) {
  for (const Node& node : graph.nodes) node_names_.reserve(node.name);
}

void Rewriter::sweep(Graph& graph, std::initializer_list<Rule> rules) {
  Rewriter rewriter(graph);
  for (const Node& node : std::exchange(graph.nodes, {}))
    within(node.description(), [&] { rewriter.visit(node, rules); });
  remove_unused(graph);
}

Node* Rewriter::producer(ValueId id) const {
  const auto found = producers_.find(id);
  return found != producers_.end() ? &graph_.nodes[found->second] : nullptr;
}

Node* Rewriter::inner(ValueId id, int readers) const {
  Node* node = producer(id);
  return node != nullptr && uses_[id] == readers && !graph_.values[id].qdq && !node->relu ? node : nullptr;
}

void Rewriter::visit(Node node, std::initializer_list<Rule> rules) {
  const size_t first = graph_.nodes.size();
  Builder build(graph_, node.name, node_names_);
  Replacement results;
  for (const Rule& rule : rules) {
    if (results.empty()) results = rule(node, *this, build);
  }
  if (results.empty()) graph_.nodes.push_back(node);
  for (size_t i = 0; i < results.size(); ++i) bind_output(results[i], node.outputs[i], node, first);
  build.name_main_node();
  for (Node& built : std::span(graph_.nodes).subspan(first)) built.float_reason = node.float_reason;

  uses_.resize(graph_.values.size());
  for (size_t i = first; i < graph_.nodes.size(); ++i) {
    for (const ValueId id : graph_.nodes[i].inputs) ++uses_[id];
    for (const ValueId id : graph_.nodes[i].outputs) producers_[id] = i;
  }
  release(node);
}

// Makes `made` the replaced node's output: a newly built value is renamed to it, and an older one is copied to it.
void Rewriter::bind_output(ValueId made, ValueId output, const Node& replaced, size_t first_node) {
  const std::span built = std::span(graph_.nodes).subspan(first_node);
  if (std::ranges::none_of(built, [&](const Node& node) { return node.outputs[0] == made; })) {
    graph_.nodes.push_back({node_names_.unique(replaced.name), Op::kReshape, {made}, {output}});
    return;
  }
  // What is only rearranged into the output takes its QDQ encoding.
  ValueId source = made;
  for (Node& node : built | std::views::reverse) {
    std::ranges::replace(node.inputs, made, output);
    if (node.outputs[0] != source) continue;
    graph_.values[source].qdq = graph_.values[output].qdq;
    if (source == made) node.outputs[0] = output;
    if (node.is(Trait::kSelects)) {
      source = node.inputs[0];
    } else {
      node.relu |= replaced.relu;
    }
  }
}

// Takes a node's uses off its inputs, and off theirs in turn where that leaves a producer dead.
void Rewriter::release(const Node& node) {
  std::vector<ValueId> unread = node.inputs;
  while (!unread.empty()) {
    const ValueId id = unread.back();
    unread.pop_back();
    const Node* source = producer(id);
    if (--uses_[id] == 0 && source != nullptr && source->outputs.size() == 1)
      unread.insert(unread.end(), source->inputs.begin(), source->inputs.end());
  }
}

}  // namespace hexane
