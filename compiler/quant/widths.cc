#include "compiler/quant/widths.h"

#include "runtime/base/error.h"

namespace hexane {
namespace {

// Of several reasons for a width, the strongest counts, and among equals the widest.
struct Claim {
  enum Reason { kRecipe, kOverride, kHint, kQdq };
  Reason reason;
  int bits;

  auto operator<=>(const Claim&) const = default;
  void consider(Claim other) { *this = std::max(*this, other); }
};

// What 8 bits would spoil far beyond their own noise: a state that is fed back from run to run, positions in an image,
// and what is about to be truncated. For auto, also what is ranked, since no SQNR shows that its ties lose the order.
std::vector<std::optional<ValueId>> fragile_values(const Graph& graph, const Node& node, const Recipe& recipe) {
  constexpr size_t kFirstHidden = 5;
  constexpr size_t kFirstCell = 6;
  if (node.op == Op::kTopK && recipe.is_auto()) return {node.input(0)};
  if (node.op == Op::kGridSample) return {node.input(1)};
  if (node.op == Op::kCast && graph.values[node.outputs[0]].type == DataType::kUint8) return {node.input(0)};
  if (!node.is_any({Op::kLSTM, Op::kGRU})) return {};
  const std::optional<ValueId> hidden = node.input(kFirstHidden);
  const bool is_fed_back = hidden && !graph.values[*hidden].constant;
  return {hidden, is_fed_back ? node.output(1) : std::nullopt, node.input(kFirstCell), node.output(2)};
}

// For each shared-encoding group.
std::vector<Claim> claims_of_values(const Graph& graph, const Flow& flow, const QuantHints& hints, const Goal& goal,
                                    const Widening& widening) {
  std::vector<Claim> claims(graph.values.size(), {Claim::kRecipe, goal.recipe.activation_bits});
  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const Value& value = graph.values[id];
    Claim& claim = claims[flow.group[id]];
    if (widening.values.contains(value.name)) claim.consider({Claim::kRecipe, 16});
    if (hints.keep_16_bits.contains(id)) claim.consider({Claim::kHint, 16});
    if (value.qdq) claim.consider({Claim::kQdq, value.qdq->bits > 8 ? 16 : 8});
  }
  // With 8 bits, a state would never take in a change of less than half a step.
  for (const Tie tie : graph.ties) {
    for (const ValueId id : {tie.input, tie.output}) claims[flow.group[id]].consider({Claim::kHint, 16});
  }
  return claims;
}

}  // namespace

Widths::Widths(const Graph& graph, const Flow& flow, const QuantHints& hints, const Goal& goal,
               const Widening& widening, const Capabilities& capabilities)
    : values(graph.values.size()), nodes(graph.nodes.size()) {
  std::vector<Claim> claims = claims_of_values(graph, flow, hints, goal, widening);
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    const Node& node = graph.nodes[position];
    const Recipe* chosen = node.stays_float() ? nullptr : goal.override_for(node.name);
    weights.push_back(chosen != nullptr                      ? chosen->weight_bits
                      : widening.weights.contains(node.name) ? 16
                                                             : goal.recipe.weight_bits);
    if (weights.back() == 16 && !capabilities.wide_weights && channels_of(graph, node))
      fail(Code::kUsage, "{} cannot have 16-bit weights on this chip; use 16a8w", node.description());

    Claim own = chosen != nullptr ? Claim{Claim::kOverride, chosen->activation_bits} : Claim{Claim::kRecipe, 8};
    for (const ValueId id : activations_of(graph, node)) {
      Claim& claim = claims[flow.group[id]];
      if (capabilities.mixes_widths) {
        claim.consider(own);
      } else {
        // An input with a QDQ encoding can be converted like any other.
        own.consider(claim.reason == Claim::kQdq ? Claim{Claim::kRecipe, claim.bits} : claim);
      }
    }
    if (capabilities.mixes_widths) {
      for (const std::optional<ValueId> id : fragile_values(graph, node, goal.recipe)) {
        if (id) claims[flow.group[*id]].consider({Claim::kHint, 16});
      }
      continue;
    }
    const Claim& output = claims[flow.group[node.outputs[0]]];
    nodes[position] = output.reason == Claim::kQdq ? output.bits : own.bits;
    for (const ValueId id : node.outputs) values[id] = nodes[position];
  }

  for (ValueId id = 0; id < graph.values.size(); ++id) {
    const Claim& claim = claims[flow.group[id]];
    if (capabilities.fuses_pointwise && flow.is_inside_chain(id)) values[id] = 16;
    if (values[id] != 0) continue;
    if (!capabilities.mixes_widths && claim.reason != Claim::kQdq) {
      for (const Node* reader : flow.readers(id)) values[id] = std::max(values[id], nodes[position_of(graph, reader)]);
    }
    if (values[id] == 0) values[id] = claim.bits;
  }
}

}  // namespace hexane
