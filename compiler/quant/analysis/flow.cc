#include "compiler/quant/analysis/flow.h"

#include <numeric>
#include <ranges>

#include "compiler/ir/builder.h"

namespace hexane {
namespace {

int64_t count_of(const Value& value) { return element_count(value.shape); }

// Whether the outputs hold nothing but elements of the first input, and zeros, which every encoding holds.
bool only_selects(const Graph& graph, const Node& node) {
  if (node.op != Op::kPad) return moved_inputs(node).size() == 1;
  const std::optional<ValueId> fill = node.input(2);
  if (!fill) return true;
  const Tensor* constant = graph.values[*fill].constant.get();
  return constant != nullptr && std::ranges::all_of(constant->bytes(), [](uint8_t byte) { return byte == 0; });
}

// Whether the node is a Resize of this mode, with no fill but zeros.
bool resizes_by(const Node& node, std::string_view mode) {
  return node.op == Op::kResize && node.attributes.text("mode", "nearest") == mode &&
         node.attributes.real("extrapolation_value", 0) == 0;
}

std::vector<ValueId> find_groups(const Graph& graph, const Flow& flow) {
  std::vector<ValueId> group(graph.values.size());
  std::iota(group.begin(), group.end(), 0);

  // What only goes into a Concat, say, may as well be written in its encoding.
  for (const Node& node : graph.nodes | std::views::reverse) {
    const ValueId output = node.outputs[0];
    if (node.stays_float()) continue;
    const bool is_settled = group[output] != output || graph.values[output].qdq;
    const auto is_free = [&](ValueId id) {
      return is_activation(graph.values[id]) && !graph.values[id].qdq && flow.sole_reader(id) != nullptr;
    };
    for (const ValueId id : moved_inputs(node)) {
      const bool shrinks = count_of(graph.values[id]) > count_of(graph.values[output]);
      if (is_free(id) && (!only_selects(graph, node) || (is_settled && !shrinks))) group[id] = output;
    }
    // Saturating in a Clip's encoding does the Clip's work.
    const ValueId input = node.inputs.empty() ? output : node.inputs[0];
    const auto bounds = clip_bounds(graph, node);
    if (bounds && bounds->first <= 0 && bounds->second >= 0 && !is_settled && is_free(input) &&
        flow.root[input] == input)
      group[input] = output;
  }
  for (const Node& node : graph.nodes) {
    if (node.stays_float()) continue;
    if (!(only_selects(graph, node) || interpolates(node)) || group[node.inputs[0]] == node.outputs[0]) continue;
    for (const ValueId id : node.outputs) {
      if (is_activation(graph.values[id]) && !graph.values[id].qdq) group[id] = node.inputs[0];
    }
  }
  for (ValueId& id : group) {
    while (group[id] != id) id = group[id] = group[group[id]];  // path halving
  }
  return group;
}

// The one activation that a pointwise node depends on.
std::optional<ValueId> chain_root(const Graph& graph, const Node& node, const std::vector<ValueId>& roots) {
  if (!node.is(Trait::kPointwise) || node.stays_float()) return std::nullopt;
  std::optional<ValueId> root;
  for (const ValueId id : node.inputs) {
    const Value& input = graph.values[id];
    if (input.constant && count_of(input) <= 1) continue;
    if (!is_activation(graph.values[roots[id]]) || (root && root != roots[id])) return std::nullopt;
    root = roots[id];
  }
  return root;
}

}  // namespace

std::vector<ValueId> activations_of(const Graph& graph, const Node& node) {
  std::vector<ValueId> ids = concatenated(node.inputs, node.outputs);
  std::erase_if(ids, [&](ValueId id) { return !is_activation(graph.values[id]); });
  return ids;
}

std::vector<ValueId> computed_values(const Graph& graph) {
  std::vector<ValueId> ids = graph.inputs;
  for (const Node& node : graph.nodes) ids.insert(ids.end(), node.outputs.begin(), node.outputs.end());
  return ids;
}

std::span<const ValueId> moved_inputs(const Node& node) {
  const Op op = node.op;
  const std::span inputs = node.inputs;
  if (op == Op::kConcat) return inputs;
  if (op == Op::kWhere) return inputs.subspan(1, 2);
  if (node.is(Trait::kSelects) || op == Op::kPad || resizes_by(node, "nearest")) return inputs.first(1);
  return {};
}

bool moves_input(const Node& node, ValueId input) {
  const std::span moved = moved_inputs(node);
  return moved.size() == node.inputs.size() || std::ranges::count(moved, input) > 0;
}

bool interpolates(const Node& node) { return resizes_by(node, "linear"); }

bool multiplies_activations(const Graph& graph, const Node& node) {
  return node.op == Op::kMatMul && activations_of(graph, node).size() == 3;
}

std::optional<int64_t> choice_count(const Graph& graph, const Node& node, ValueId output) {
  if (!node.is(Trait::kArgExtreme) && (node.op != Op::kTopK || node.output(1) != output)) return std::nullopt;
  const Shape& shape = graph.values[node.inputs[0]].shape;
  const auto axis = index_within(node.attributes.integer("axis", node.op == Op::kTopK ? -1 : 0), shape.size());
  return axis ? shape[*axis] : 1;  // a scalar has no axis
}

std::map<size_t, std::string> unquantised_nodes(const Graph& graph) {
  std::map<size_t, std::string> reasons;
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    const Node& node = graph.nodes[position];
    if (node.quantised) continue;
    reasons[position] = node.stays_float()
                            ? node.float_reason
                            : "it reads or writes infinities, NaNs or a mask's huge numbers, which cannot be quantised";
  }
  return reasons;
}

Flow::Flow(const Graph& graph) : Links(graph), root(graph.values.size()), feeds_only_chain(graph.values.size(), true) {
  std::iota(root.begin(), root.end(), 0);
  for (const ValueId id : graph.outputs) feeds_only_chain[id] = false;
  for (const Node& node : graph.nodes) {
    const std::optional<ValueId> source = chain_root(graph, node, root);
    if (source && !graph.values[node.outputs[0]].qdq) root[node.outputs[0]] = *source;
    if (source) continue;
    for (const ValueId id : node.inputs) feeds_only_chain[id] = false;
  }
  group = find_groups(graph, *this);
}

}  // namespace hexane
