// Simplifies attention as exporters write it: its scale factors, and its guard against fully masked rows.
#include <cmath>

#include "compiler/ir/decompositions/attention.h"
#include "compiler/transforms/passes.h"
#include "compiler/transforms/rewriter.h"

namespace hexane {
namespace {

// The values from this one back to a weighted node's output, along a path that a scalar factor commutes with. Empty if
// there is no such node.
std::vector<ValueId> path_to_weights(const Rewriter& rewriter, ValueId id, int depth = 0) {
  constexpr int kLongest = 16;
  const Node* node = rewriter.inner(id);
  if (node == nullptr || depth > kLongest) return {};
  if (channels_of(rewriter.graph(), *node))
    return rewriter.graph().values[node->inputs[1]].qdq ? std::vector<ValueId>() : std::vector{id};
  if (!node->is_any({Op::kReshape, Op::kTranspose, Op::kMatMul})) return {};
  for (const ValueId input : node->inputs) {
    std::vector<ValueId> path = path_to_weights(rewriter, input, depth + 1);
    if (path.empty()) continue;
    path.insert(path.begin(), id);
    return path;
  }
  return {};
}

Replacement fold_scale(const Node& node, Rewriter& rewriter, Builder& build) {
  Graph& graph = rewriter.graph();
  if (node.op != Op::kMul && node.op != Op::kDiv) return {};
  const size_t side = node.op == Op::kMul && scalar_of(graph, node.inputs[0]) ? 0 : 1;
  const ValueId input = node.inputs[1 - side];
  const std::optional<float> number = scalar_of(graph, node.inputs[side]);
  const std::vector<ValueId> path = path_to_weights(rewriter, input);
  if (!number || !std::isnormal(*number) || path.empty() || build.shape(input) != build.shape(node.outputs[0]))
    return {};

  Node& weighted = *rewriter.producer(path.back());
  const auto scaled = [&](ValueId id) {
    Tensor tensor = *graph.values[id].constant;
    for (float& value : tensor.values<float>()) value = node.op == Op::kMul ? value * *number : value / *number;
    return tensor;
  };
  graph.replace_weights(weighted, scaled(weighted.inputs[1]), scaled(weighted.inputs[2]));
  for (const ValueId id : path) graph.values[id].name = graph.names.unique(graph.values[id].name + "/scaled");
  return {input};
}

// A softmax gives NaN for a row that is all minus infinity. Two masks may make one between them.
constexpr int kEnoughForARow = 2;

// Counts the masks in the scores: constants with infinities, or with numbers so large that two sum to one. Anything
// that may mask a whole row by itself counts as kEnoughForARow.
int count_masks(const Rewriter& rewriter, ValueId scores) {
  constexpr int kLongestWalk = 1000;
  const Graph& graph = rewriter.graph();
  int masks = 0;
  int walked = 0;
  for (std::vector unvisited{scores}; !unvisited.empty();) {
    const Value& value = graph.values[unvisited.back()];
    const Node* node = rewriter.producer(unvisited.back());
    unvisited.pop_back();
    if (value.type != DataType::kFloat32 || (node != nullptr && graph.macs(*node) > 0)) continue;
    if (node == nullptr) {
      if (!value.constant || has_masked_row(*value.constant)) return kEnoughForARow;
      masks += std::ranges::any_of(value.constant->values<float>(), [](float x) { return -std::abs(x) < kMasked / 2; });
      continue;
    }
    const bool divides = node->op == Op::kDiv && !graph.values[node->inputs[1]].constant;
    if (divides || node->is_any({Op::kExp, Op::kLog, Op::kPow, Op::kReciprocal}) || ++walked > kLongestWalk)
      return kEnoughForARow;
    std::ranges::copy(node->inputs, std::back_inserter(unvisited));
  }
  return masks;
}

bool is_over_last_axis(const Graph& graph, const Node& softmax) {
  return softmax_axis(graph, softmax) + 1 == graph.values[softmax.inputs[0]].shape.size();
}

// For scores that one Where masks, itself or through an Add: a Softmax that gives zeros for a row that is all masked.
Replacement zero_masked_rows(const Node& softmax, Rewriter& rewriter, Builder& build) {
  const Graph& graph = rewriter.graph();
  const auto masking_branch = [&](ValueId id) -> size_t {
    const Node* where = rewriter.producer(id);
    for (const size_t branch : {1, 2}) {
      if (has_op(where, Op::kWhere) && scalar_of(graph, where->inputs[branch]) == -INFINITY) return branch;
    }
    return 0;
  };
  const Node* sum = rewriter.producer(softmax.inputs[0]);
  std::vector terms = sum != nullptr && sum->op == Op::kAdd && !sum->relu ? sum->inputs : softmax.inputs;
  if (masking_branch(terms[0]) == 0) std::ranges::reverse(terms);
  const size_t branch = masking_branch(terms[0]);
  if (branch == 0) return {};
  std::vector<ValueId> inputs = rewriter.producer(terms[0])->inputs;
  const Shape flags = build.shape(inputs[0]);
  terms[0] = inputs[3 - branch];
  if (flags.empty() || graph.values[inputs[0]].constant || !is_over_last_axis(graph, softmax) ||
      std::ranges::any_of(terms, [&](ValueId id) { return count_masks(rewriter, id) > 0; }))
    return {};

  const Attributes attributes = softmax.attributes;
  inputs[branch] = build.scalar(kMasked);
  ValueId scores = build.add(Op::kWhere, inputs);
  if (terms.size() == 2) scores = build.add(Op::kAdd, {terms[1], scores});
  const ValueId weights = build.add(Op::kSoftmax, {scores}, attributes);
  inputs[branch] = build.scalar(0);
  inputs[3 - branch] = build.scalar(1);
  const ValueId seen = build.reduce(Op::kReduceMax, build.add(Op::kWhere, inputs), {std::ssize(flags) - 1});
  return {build.add(Op::kMul, {weights, seen})};
}

// PyTorch writes Where(IsNaN(p), 0, p) after the softmax.
Replacement drop_guard(const Node& node, Rewriter& rewriter, Builder& build) {
  if (node.op != Op::kWhere) return {};
  const ValueId weights = node.inputs[2];
  const Node* test = rewriter.producer(node.inputs[0]);
  const Node* softmax = rewriter.producer(weights);
  if (!has_op(test, Op::kIsNaN) || test->inputs[0] != weights || !has_op(softmax, Op::kSoftmax) ||
      build.shape(weights) != build.shape(node.outputs[0]))
    return {};
  const int enough = is_over_last_axis(rewriter.graph(), *softmax) ? kEnoughForARow : 1;
  if (count_masks(rewriter, softmax->inputs[0]) < enough) return {weights};
  return is_all(rewriter.graph(), node.inputs[1], 0) ? zero_masked_rows(*softmax, rewriter, build) : Replacement{};
}

}  // namespace

void simplify_attention(Graph& graph) { Rewriter::sweep(graph, {fold_scale, drop_guard}); }

}  // namespace hexane
