// The passes that remove nodes: no-ops, copies and QDQ pairs.
#include <numeric>
#include <utility>

#include "compiler/ir/qdq.h"
#include "compiler/transforms/passes.h"
#include "compiler/transforms/rewriter.h"

namespace hexane {
namespace {

// The input that the node merely passes on, provided that its type and shape are the output's.
std::optional<ValueId> passed_input(const Graph& graph, const Node& node) {
  const Op op = node.op;
  if (op == Op::kAdd || op == Op::kMul || op == Op::kSub || op == Op::kDiv) {
    const float neutral = op == Op::kAdd || op == Op::kSub ? 0 : 1;
    if (is_all(graph, node.inputs[1], neutral)) return node.inputs[0];
    if ((op == Op::kAdd || op == Op::kMul) && is_all(graph, node.inputs[0], neutral)) return node.inputs[1];
  }
  if (op == Op::kCast || op == Op::kExpand || op == Op::kTile) return node.inputs[0];
  if (op == Op::kSlice) {
    const std::optional<Shape> steps = integers_at(graph, node, 4);
    if (steps && std::ranges::all_of(*steps, [](int64_t step) { return step > 0; })) return node.inputs[0];
  }
  if (op == Op::kTranspose) {
    const Shape order = node.attributes.integers("perm");
    if (!order.empty() && std::ranges::is_sorted(order)) return node.inputs[0];
  }
  if (const auto bounds = clip_bounds(graph, node); bounds && graph.values[node.outputs[0]].qdq) {
    const Encoding& qdq = *graph.values[node.outputs[0]].qdq;
    const auto level = [&](float stored) { return qdq.scale() * (stored - static_cast<float>(qdq.zero_point)); };
    if (bounds->first < level(0.49F) && bounds->second > level(static_cast<float>(1 << qdq.bits) - 1.49F))
      return node.inputs[0];
  }
  return std::nullopt;
}

Replacement drop_no_op(const Node& node, Rewriter& rewriter, Builder&) {
  const Graph& graph = rewriter.graph();
  const std::optional<ValueId> input = passed_input(graph, node);
  const Value& output = graph.values[node.outputs[0]];
  if (!input || node.relu || output.bytes() == 0) return {};
  const Value& passed = graph.values[*input];
  if (passed.type != output.type || passed.shape != output.shape || passed.constant) return {};
  return {*input};
}

Replacement drop_empty_parts(const Node& node, Rewriter& rewriter, Builder& build) {
  if (node.op != Op::kConcat) return {};
  const Graph& graph = rewriter.graph();
  std::vector<ValueId> parts = node.inputs;
  std::erase_if(parts, [&](ValueId id) { return graph.values[id].bytes() == 0; });
  if (std::ranges::all_of(parts, [&](ValueId id) { return graph.values[id].constant != nullptr; })) return {};
  const std::optional<size_t> axis = index_within(node.attributes.integer("axis", 0), build.shape(parts[0]).size());
  return axis && (parts.size() < node.inputs.size() || parts.size() == 1) ? Replacement{build.concat(parts, *axis)}
                                                                          : Replacement{};
}

// Makes a Gather of a GatherND with constant indices, which exporters write for the likes of mask[batch, key].
Replacement flatten_gather(const Node& node, Rewriter& rewriter, Builder& build) {
  if (node.op != Op::kGatherND || node.attributes.integer("batch_dims", 0) != 0) return {};
  const std::optional<Shape> places = integers_of(rewriter.graph(), node.inputs[1]);
  if (!places || places->empty()) return {};
  const Shape shape = build.shape(node.inputs[0]);
  const auto depth = static_cast<size_t>(build.shape(node.inputs[1]).back());
  Shape rows(places->size() / depth);
  for (size_t i = 0; i < places->size(); ++i) {
    const std::optional<size_t> index = index_within((*places)[i], shape[i % depth]);
    if (!index) return {};
    rows[i / depth] = rows[i / depth] * shape[i % depth] + static_cast<int64_t>(*index);
  }
  const int64_t count = element_count({shape.begin(), shape.begin() + static_cast<int64_t>(depth)});
  const ValueId matrix = build.reshape(node.inputs[0], {count, element_count(shape) / count});
  return {build.reshape(build.gather(matrix, 0, rows), build.shape(node.outputs[0]))};
}

Replacement join_reshapes(const Node& node, Rewriter& rewriter, Builder& build) {
  const Node* before = node.op == Op::kReshape ? rewriter.inner(node.inputs[0]) : nullptr;
  if (!has_op(before, Op::kReshape)) return {};
  return {build.reshape(before->inputs[0], build.shape(node.outputs[0]))};
}

bool is_copy(const Graph& graph, const Node& node) {
  return node.op == Op::kReshape && graph.values[node.inputs[0]].shape == graph.values[node.outputs[0]].shape;
}

// A value takes the QDQ encoding that all its readers round it to.
void hoist_qdq(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::map<ValueId, std::vector<ValueId>> copies;
  for (const Node& node : graph.nodes) {
    if (is_copy(graph, node)) copies[node.inputs[0]].push_back(node.outputs[0]);
  }
  for (const auto& [id, readers] : copies) {
    const std::optional<Encoding> qdq = graph.values[readers[0]].qdq;
    const auto agrees = [&](ValueId reader) { return same_steps(graph.values[reader].qdq, qdq); };
    if (!graph.values[id].qdq && std::ssize(readers) == uses[id] && std::ranges::all_of(readers, agrees))
      graph.values[id].qdq = qdq;
  }
}

void drop_copies(Graph& graph) {
  hoist_qdq(graph);
  std::vector<ValueId> sources(graph.values.size());
  std::iota(sources.begin(), sources.end(), 0);
  for (Node& node : std::exchange(graph.nodes, {})) {
    for (ValueId& input : node.inputs) input = sources[input];
    if (is_copy(graph, node)) {
      const ValueId from = node.inputs[0];
      const ValueId to = node.outputs[0];
      const bool rounds = graph.values[to].qdq && !same_steps(graph.values[from].qdq, graph.values[to].qdq);
      const bool is_output = std::ranges::count(graph.outputs, to) > 0;
      const bool keeps_name = std::ranges::count(graph.inputs, from) + std::ranges::count(graph.outputs, from) > 0;
      if (!rounds && !graph.values[from].constant && !(is_output && keeps_name)) {
        sources[to] = from;
        if (is_output) std::swap(graph.values[from].name, graph.values[to].name);
        std::ranges::replace(graph.outputs, to, from);
        continue;
      }
    }
    graph.nodes.push_back(std::move(node));
  }
}

Replacement strip_pair(const Node& node, Rewriter& rewriter, Builder&) {
  if (node.op != Op::kDequantizeLinear) return {};
  Graph& graph = rewriter.graph();
  const DataType stored = graph.values[node.inputs[0]].type;
  const std::optional<Encoding> qdq = qdq_of(graph, node, stored);
  if (!qdq || qdq->is_signed) return {};
  graph.values[node.outputs[0]].qdq = qdq;

  const Node* source = rewriter.producer(node.inputs[0]);
  if (!has_op(source, Op::kQuantizeLinear) || !same_steps(qdq, qdq_of(graph, *source, stored))) return {};
  return graph.values[source->inputs[0]].type == DataType::kFloat32 ? Replacement{source->inputs[0]} : Replacement{};
}

// A value that only a QuantizeLinear reads takes its QDQ encoding, even if the node stays to store an integer output.
void take_qdq_from_quantisers(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  for (const Node& node : graph.nodes) {
    if (node.op != Op::kQuantizeLinear) continue;
    Value& input = graph.values[node.inputs[0]];
    const std::optional<Encoding> qdq = qdq_of(graph, node, graph.values[node.outputs[0]].type);
    if (qdq && !qdq->is_signed && !input.qdq && input.type == DataType::kFloat32 && uses[node.inputs[0]] == 1)
      input.qdq = qdq;
  }
}

}  // namespace

void canonicalise(Graph& graph) {
  Rewriter::sweep(graph, {drop_no_op, drop_empty_parts, flatten_gather, join_reshapes});
  drop_copies(graph);
}

void strip_quantisers(Graph& graph) {
  take_qdq_from_quantisers(graph);
  Rewriter::sweep(graph, {strip_pair});
  drop_copies(graph);
}

void share_qdq_across_clips(Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  for (const Node& node : graph.nodes) {
    if (!clip_bounds(graph, node)) continue;
    Value& input = graph.values[node.inputs[0]];
    if (!input.qdq && uses[node.inputs[0]] == 1) input.qdq = graph.values[node.outputs[0]].qdq;
  }
}

}  // namespace hexane
