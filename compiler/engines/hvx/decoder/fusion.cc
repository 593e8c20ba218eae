#include "compiler/engines/hvx/decoder/fusion.h"

#include <ranges>

#include "compiler/ir/builder.h"
#include "compiler/ir/unsupported.h"

namespace hexane::hvx {
namespace {

class PatternMatcher {
 public:
  PatternMatcher(const Graph& graph, Fusion& fusion) : graph_(graph), fusion_(fusion), links_(fusion.links) {}

  // Each pattern is matched from its last node.
  void match(const Node& node) {
    // clang-format off
    switch (node.op) {
      case Op::kGather: return match_embed(node);
      case Op::kRMSNormalization: return match_residual(node);
      case Op::kAdd: return match_sum(node);
      case Op::kLinear: return match_product(node);
      case Op::kCachedAttention: return match_attention(node);
      case Op::kMul: return match_swiglu(node);
      default: refuse("the hvx engine has no kernel for it in a language model");
    }
    // clang-format on
  }

 private:
  bool is_stream(ValueId id) const {
    return links_.producer(id, Op::kGather) != nullptr || links_.producer(id, Op::kAdd) != nullptr;
  }

  // The commands update the stream in place, so only one norm, and then at most one Add, may read each value of it.
  void check_stream(ValueId id) const {
    const std::vector<const Node*>& readers = links_.readers(id);
    if (readers.empty() || readers.size() > 2 || readers.front()->op != Op::kRMSNormalization ||
        (readers.size() == 2 && readers.back()->op != Op::kAdd))
      refuse("only a norm, and then a sum, may read the residual stream");
  }

  void match_embed(const Node& node) const {
    require_plain(node);
    if (!graph_.values[node.inputs[0]].weights || node.inputs[1] != graph_.inputs[0])
      refuse("the hvx engine looks up only a language model's own tokens, in its embedding");
    check_stream(node.outputs[0]);
  }

  void match_residual(const Node& norm) const {
    require_plain(norm, {"epsilon"});
    if (!is_stream(norm.inputs[0])) refuse("the hvx engine normalises only the residual stream, and heads");
  }

  void match_sum(const Node& node) {
    require_plain(node);
    if (!is_stream(node.inputs[0]) || links_.producer(node.inputs[1], Op::kLinear) == nullptr ||
        links_.sole_reader(node.inputs[1]) == nullptr)
      refuse("the hvx engine adds only a projection to the residual stream");
    check_stream(node.outputs[0]);
    fusion_.absorbed.insert(&fusion_.norm_after(node));
  }

  void match_product(const Node& node) const {
    require_plain(node);
    const ValueId bias = node.inputs[2];
    if (!graph_.values[node.inputs[1]].weights || (!graph_.values[bias].weights && !is_all(graph_, bias, 0)))
      refuse("its weights and bias must be the checkpoint's");
    const Node* source = links_.producer(node.inputs[0]);
    const bool is_head = links_.is_output(node.outputs[0]);
    const bool is_normalised = source != nullptr && source->op == Op::kRMSNormalization;
    if (is_head && !(is_normalised && links_.sole_reader(source->outputs[0]) && links_.sole_reader(source->inputs[0])))
      refuse("the head must read a last norm of the residual stream");
    if (!is_normalised && (source == nullptr || (source->op != Op::kCachedAttention && source->op != Op::kMul)))
      refuse("the hvx engine multiplies only what a norm, an attention or a SwiGLU gives");
  }

  // Absorbs the nodes between a Linear and its parts, which must be all of its parts, in order. Returns the Linear.
  const Node* absorb(std::initializer_list<Projection> parts) {
    const Node* linear = parts.begin()->linear;
    for (size_t number = 0; const Projection& part : parts) {
      if (part.linear != linear || part.part != number++ ||
          graph_.values[linear->inputs[1]].weights->parts.size() != parts.size())
        refuse("its inputs must be the parts of one projection, in order");
      fusion_.absorbed.insert(part.nodes.begin(), part.nodes.end());
    }
    return linear;
  }

  void match_attention(const Node& node) {
    const AttentionLayer layer(graph_, links_, node);
    if (layer.heads * wire::ceil_div(layer.head_dim, wire::kBlock) > wire::kMaxBlocks)
      refuse("its heads have over {} elements together", wire::kMaxBlocks * wire::kBlock);
    Spacing spacing = rope_spacing(layer.heads + layer.kv_heads, layer.head_dim);
    for (int64_t head = 0; head < layer.kv_heads; ++head) spacing.add(layer.head_dim, 2 * rope_vectors(layer.head_dim));
    fusion_.spacings[absorb({layer.queries, layer.keys, layer.values})] = spacing;
  }

  void match_swiglu(const Node& node) {
    const Node* silu = links_.producer(node.inputs[0], Op::kMul);
    const Node* sigmoid = silu != nullptr ? links_.producer(silu->inputs[1], Op::kSigmoid) : nullptr;
    if (sigmoid == nullptr || sigmoid->inputs[0] != silu->inputs[0] || links_.readers(silu->inputs[0]).size() != 2 ||
        !links_.sole_reader(sigmoid->outputs[0]) || !links_.sole_reader(silu->outputs[0]) ||
        !links_.sole_reader(node.inputs[1]))
      refuse("the hvx engine multiplies two values only in SwiGLU, gate * Sigmoid(gate) * up");
    for (const Node* part : {&node, silu, sigmoid}) require_plain(*part);
    const Projection gate = projection_behind(graph_, links_, silu->inputs[0]);
    const Projection up = projection_behind(graph_, links_, node.inputs[1]);
    if (!gate.is_direct() || !up.is_direct())
      refuse("its gate and its other factor must come straight from a projection");
    // Each half has whole tiles, since the two may differ in format.
    const int64_t width = graph_.values[node.outputs[0]].shape.back();
    Spacing spacing;
    for (int half = 0; half < 2; ++half) spacing.add(width, 2 * wire::ceil_div(width, wire::Matrix::kTile));
    fusion_.spacings[absorb({gate, up})] = spacing;
    fusion_.absorbed.insert({silu, sigmoid});
  }

  const Graph& graph_;
  Fusion& fusion_;
  const Links& links_;
};

}  // namespace

Fusion::Fusion(const Graph& graph) : links(graph) {
  PatternMatcher matcher(graph, *this);
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (!absorbed.contains(&node)) within(node.description(), [&] { matcher.match(node); });
  }
  if (graph.outputs.size() != 1 || links.producer(graph.outputs[0], Op::kLinear) == nullptr)
    refuse("a language model's one output must be that of its head");
}

Spacing rope_spacing(int64_t heads, int64_t head_dim) {
  Spacing spacing;
  for (int64_t half = 0; half < 2 * heads; ++half) spacing.add(head_dim / 2);
  return spacing;
}

}  // namespace hexane::hvx
