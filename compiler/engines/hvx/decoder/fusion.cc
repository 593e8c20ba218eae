#include "compiler/engines/hvx/decoder/fusion.h"

#include <numeric>
#include <ranges>

#include "compiler/ir/builder.h"
#include "compiler/ir/unsupported.h"
#include "dsp/wire/hybrid.h"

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
      case Op::kMul: return match_gate(node);
      case Op::kCausalConv: return match_short_conv(node);
      case Op::kGatedDeltaRule: return match_delta_rule(node);
      case Op::kReshape: return match_joined_heads(node);
      default: refuse("the hvx engine has no kernel for it in a language model");
    }
    // clang-format on
  }

 private:
  // The node that makes the value, if it is of this op and just one node reads the value.
  const Node* only(ValueId id, Op op) const { return links_.sole_reader(id) ? links_.producer(id, op) : nullptr; }
  int64_t width_of(ValueId id) const { return graph_.values[id].shape.back(); }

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
    if (!is_stream(norm.inputs[0])) refuse("the hvx engine normalises only the residual stream, its terms, and heads");
  }

  void match_sum(const Node& node) {
    require_plain(node);
    ValueId term = node.inputs[1];
    if (const Node* norm = only(term, Op::kRMSNormalization)) {
      require_plain(*norm, {"epsilon"});
      fusion_.absorbed.insert(norm);
      term = norm->inputs[0];
    }
    if (!is_stream(node.inputs[0]) || only(term, Op::kLinear) == nullptr)
      refuse("the hvx engine adds only a projection, or a norm of one, to the residual stream");
    check_stream(node.outputs[0]);
    fusion_.absorbed.insert(&fusion_.norm_after(node));
  }

  void match_product(const Node& node) {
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
      refuse("the hvx engine multiplies only what a norm, an attention or a gate gives");

    Spacing& spacing = fusion_.spacings[&node];
    const Node* split = links_.sole_reader(node.outputs[0]);
    if (split == nullptr || split->op != Op::kSplit) return spacing.add(width_of(node.outputs[0]));
    for (const ValueId part : split->outputs) {
      if (!claims_.contains(part)) refuse("no kernel of the hvx engine reads its part '{}'", graph_.values[part].name);
      fusion_.places[part] = {node.outputs[0], spacing.blocks};
      spacing.add(claims_.at(part));
      if (bands_of(*graph_.values[node.inputs[1]].weights).size() > 1) spacing.fill_tile();  // a tile has one format
    }
  }

  // Gives a part the spacing that its reader needs, and absorbs the nodes on its way there.
  void claim(const Projection& part, const Spacing& spacing) {
    const Node* split = links_.sole_reader(part.linear->outputs[0]);
    if (split == nullptr || split->op != Op::kSplit || !claims_.emplace(split->outputs[part.part], spacing).second)
      refuse("each of its inputs must be a part of a projection, and serve nothing else");
    fusion_.absorbed.insert(part.nodes.begin(), part.nodes.end());
  }

  Projection claim(ValueId id, const Spacing& spacing) {
    const Projection part = projection_behind(graph_, links_, id);
    if (!part.is_direct()) refuse("'{}' must come straight from a projection", graph_.values[id].name);
    claim(part, spacing);
    return part;
  }

  // With `are_all`, the projection has no others.
  void require_first_parts(std::initializer_list<Projection> parts, bool are_all = false) const {
    const Node* linear = parts.begin()->linear;
    for (size_t number = 0; const Projection& part : parts) {
      if (part.linear != linear || part.part != number++ ||
          (are_all && graph_.values[linear->inputs[1]].weights->parts.size() != parts.size()))
        refuse("its inputs must be the parts of one projection, in order");
    }
  }

  static Spacing checked(Spacing spacing) {
    if (spacing.blocks > wire::kMaxBlocks)
      refuse("its heads have over {} elements together", wire::kMaxBlocks * wire::kBlock);
    return spacing;
  }

  // Of what a mixer gives, once its heads are joined. None if the value is not that.
  std::optional<Spacing> mixed_spacing(ValueId id) const {
    if (links_.producer(id, Op::kCausalConv) != nullptr) return Spacing(width_of(id));
    const int64_t size = head_size_of(graph_, links_, id);
    return size > 0 ? std::optional(checked(Spacing::of_heads(width_of(id) / size, size))) : std::nullopt;
  }

  void match_attention(const Node& node) {
    const AttentionLayer layer(graph_, links_, node);
    checked(Spacing::of_heads(layer.heads, layer.head_dim));
    require_first_parts({layer.queries, layer.keys, layer.values});
    claim(layer.queries, rope_spacing(layer.heads, layer.head_dim));
    claim(layer.keys, rope_spacing(layer.kv_heads, layer.head_dim));
    claim(layer.values, Spacing::of_heads(layer.kv_heads, layer.head_dim, 2 * rope_vectors(layer.head_dim)));
  }

  // Absorbs any activation that gives the value, and returns its input.
  Fusion::Gate activation_behind(ValueId id) {
    const auto absorb = [&](const Node& node, std::initializer_list<std::string_view> attributes = {}) {
      require_plain(node, attributes);
      fusion_.absorbed.insert(&node);
      return node.inputs[0];
    };
    const Node* silu = only(id, Op::kMul);
    const Node* sigmoid = only(silu != nullptr ? silu->inputs[1] : id, Op::kSigmoid);
    const Node* gelu = only(id, Op::kGelu);
    Fusion::Gate gate{wire::SwiGlu::kIdentity, id};
    if (sigmoid != nullptr) gate = {wire::SwiGlu::kSigmoid, absorb(*sigmoid)};
    if (silu != nullptr && sigmoid != nullptr && silu->inputs[0] == gate.gates)
      gate = {wire::SwiGlu::kSilu, absorb(*silu)};
    if (gelu != nullptr && gelu->attributes.text("approximate", "") == "tanh")
      gate = {wire::SwiGlu::kGeluTanh, absorb(*gelu, {"approximate"})};
    const bool is_silu = gate.activation == wire::SwiGlu::kSilu;
    if (links_.readers(gate.gates).size() != (is_silu ? 2 : 1) || (silu != nullptr) != is_silu ||
        (gelu != nullptr && gate.gates == id))
      refuse("the hvx engine's gates are SiLU, Gelu by tanh, Sigmoid or linear, of a value that serves nothing else");
    return gate;
  }

  void match_gate(const Node& node) {
    require_plain(node);
    const Fusion::Gate& gate = fusion_.gates[&node] = activation_behind(node.inputs[0]);
    if (!links_.sole_reader(node.inputs[1])) refuse("'{}' must serve nothing else", graph_.values[node.inputs[1]].name);
    if (const std::optional<Spacing> mixed = mixed_spacing(node.inputs[1])) {
      claim(gate.gates, *mixed);
    } else {
      const Spacing half(width_of(node.outputs[0]));
      require_first_parts({claim(gate.gates, half), claim(node.inputs[1], half)}, true);
    }
  }

  void add_convolution(const Node& node, const Spacing& channels, uint32_t heads, bool feeds_delta_rule) {
    require_plain(node);
    const ValueId bias = node.inputs[2];
    if (!graph_.values[bias].weights && !is_all(graph_, bias, 0)) refuse("its bias must be the checkpoint's");
    const Node* product = only(node.inputs[0], Op::kMul);
    Fusion::Convolution convolution{
        (product != nullptr ? *product : node).inputs[0], {}, channels, heads, feeds_delta_rule};
    require_first_parts({claim(convolution.input, channels)});
    if (product != nullptr) {
      require_plain(*product);
      fusion_.absorbed.insert(product);
      if (claim(convolution.factor.emplace(product->inputs[1]), channels).linear !=
          projection_behind(graph_, links_, convolution.input).linear)
        refuse("its two factors must be parts of one projection");
    }
    fusion_.convolutions[&node] = convolution;
  }

  // One that feeds a delta rule was matched with that. Any other has no heads, so it is cut up for the threads.
  void match_short_conv(const Node& node) {
    if (fusion_.convolutions.contains(&node)) return;
    const Spacing channels(width_of(node.outputs[0]));
    const uint32_t blocks = std::gcd(channels.blocks, wire::ShortConv::kUsualPartBlocks);
    add_convolution(node, channels, channels.blocks / blocks, false);
  }

  void match_joined_heads(const Node& node) {
    std::vector<const Node*> nodes;
    ValueId heads = node.outputs[0];
    const Node* norm = head_norm_behind(graph_, links_, heads, nodes);
    const Node* rule = only(heads, Op::kGatedDeltaRule);
    if (rule == nullptr || width_of(norm->inputs[0]) != width_of(rule->inputs[5]))
      refuse("the hvx engine normalises heads only before attention, or after a delta rule");
    fusion_.absorbed.insert(nodes.begin() + 1, nodes.end());
    fusion_.delta_rules[rule].norm = norm;
    fusion_.joins[&node] = rule;
  }

  void match_delta_rule(const Node& node) {
    require_plain(node);
    const Fusion::Gate input = activation_behind(node.inputs[0]);
    const Node* convolution = links_.producer(input.gates, Op::kCausalConv);
    if (!fusion_.delta_rules.contains(&node) || convolution == nullptr || input.activation != wire::SwiGlu::kSilu)
      refuse("the hvx engine has it only between a convolution's SiLU and a norm of each head");
    const Shape& state = graph_.values[node.inputs[5]].shape;
    const int64_t heads = state[0], key_dim = state[1], value_dim = state[2];
    Fusion::Delta& delta = fusion_.delta_rules.at(&node);
    delta = {convolution, delta.norm, (width_of(node.inputs[0]) - heads * value_dim) / (2 * key_dim)};
    require_first_parts({claim(node.inputs[1], Spacing(heads)), claim(node.inputs[2], Spacing(heads))}, true);

    const uint32_t blocks = wire::ceil_div(std::max(key_dim, value_dim), wire::kBlock);
    Spacing channels = Spacing::of_heads(2 * delta.key_heads, key_dim, blocks);
    for (int64_t head = 0; head < heads; ++head) channels.add(value_dim, blocks);
    add_convolution(*convolution, channels, 2 * delta.key_heads + heads, true);
  }

  const Graph& graph_;
  Fusion& fusion_;
  const Links& links_;
  std::map<ValueId, Spacing> claims_;  // by part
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

}  // namespace hexane::hvx
