#include "compiler/transforms/gains.h"

#include <map>

#include "compiler/ir/union_find.h"

namespace hexane {
namespace {

// For a norm, or a Mul by a vector: the axis along which its constants, all inputs but the first, scale its output.
std::optional<size_t> scaled_axis(const Graph& graph, const Node& node) {
  const bool is_last = node.is(Trait::kRowNorm) || node.op == Op::kMul;
  const Shape& shape = graph.values[node.outputs[0]].shape;
  if ((!is_last && !node.is(Trait::kChannelNorm)) || shape.size() < 2) return std::nullopt;
  if (node.inputs.size() < 2 || node.output(0) != node.outputs.back()) return std::nullopt;
  const size_t axis = is_last ? shape.size() - 1 : 1;
  const auto is_along_axis = [&](ValueId id) {
    const Value& value = graph.values[id];
    return value.constant && !value.qdq && value.type == DataType::kFloat32 && !value.shape.empty() &&
           value.shape.back() == shape[axis] && element_count(value.shape) == shape[axis];
  };
  return std::ranges::all_of(std::span(node.inputs).subspan(1), is_along_axis) ? std::optional(axis) : std::nullopt;
}

// Where an axis of an input is in the output of a node that keeps gains.
std::optional<size_t> axis_after(const Node& node, const Shape& input, size_t axis, const Shape& output) {
  if (node.op != Op::kReshape) {
    const bool is_pool = node.is(Trait::kPool);
    return input.size() == output.size() && input[axis] == output[axis] && (!is_pool || axis == 1) ? std::optional(axis)
                                                                                                   : std::nullopt;
  }
  const wire::Layout layout = split_at(input, axis);
  for (size_t candidate = 0; candidate < output.size(); ++candidate) {
    if (split_at(output, candidate) == layout) return candidate;
  }
  return std::nullopt;
}

// Splits a node's constant into `gains.size()` equal parts, and divides each by its gain.
void divide_constant(Graph& graph, Node& node, size_t input, const std::vector<float>& gains) {
  Tensor tensor = *graph.values[node.inputs[input]].constant;
  const size_t part = tensor.values<float>().size() / gains.size();
  for (size_t c = 0; c < gains.size(); ++c) {
    for (float& value : tensor.values<float>().subspan(c * part, part)) value /= gains[c];
  }
  node.inputs[input] = graph.add_constant(node.name + "/equalised", std::move(tensor));
}

}  // namespace

std::vector<GainGroup> find_gain_groups(const Graph& graph) {
  // One group takes in all values whose gains nothing could undo.
  const ValueId fixed = graph.values.size();
  UnionFind sets(fixed + 1);
  const auto fix = [&](ValueId id) { sets.unite(id, fixed); };
  std::ranges::for_each(graph.outputs, fix);

  std::vector<std::optional<size_t>> axes(graph.values.size());
  for (const Node& node : graph.nodes) {
    const ValueId output = node.outputs[0];
    const auto passed_axis = [&](ValueId id) {
      return axes[id] ? axis_after(node, graph.values[id].shape, *axes[id], graph.values[output].shape) : std::nullopt;
    };
    const std::optional<Channels> channels = channels_of(graph, node);
    if (channels && !graph.values[node.inputs[1]].qdq) {
      if (axes[node.inputs[0]] != channels->input_axis) fix(node.inputs[0]);
      axes[output] = channels->output_axis;
    } else if (node.is(Trait::kKeepsGains) && passed_axis(node.inputs.front()) &&
               passed_axis(node.inputs.front()) == passed_axis(node.inputs.back())) {
      axes[output] = passed_axis(node.inputs[0]);
      for (const ValueId id : node.inputs) sets.unite(id, output);
    } else {
      std::ranges::for_each(node.inputs, fix);
      axes[output] = scaled_axis(graph, node);
    }
    if (graph.values[output].qdq || element_count(graph.values[output].shape) == 0) fix(output);
  }

  std::map<ValueId, GainGroup> groups;
  const auto is_free = [&](ValueId id) { return axes[id] && sets.of(id) != sets.of(fixed); };
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    const Node& node = graph.nodes[position];
    if (channels_of(graph, node) && is_free(node.inputs[0]))
      groups[sets.of(node.inputs[0])].readers.push_back(position);
    if (!is_free(node.outputs[0])) continue;
    GainGroup& group = groups[sets.of(node.outputs[0])];
    group.values.push_back({node.outputs[0], *axes[node.outputs[0]]});
    if (!node.is(Trait::kKeepsGains)) group.writers.push_back(position);
  }
  return map_to_vector(groups, [](auto& entry) { return std::move(entry.second); });
}

void apply_gains(Graph& graph, const GainGroup& group, const std::vector<float>& gains, Gains& applied) {
  for (const auto [id, axis] : group.values) applied[id] = {axis, gains};
  for (const size_t position : group.writers) {
    for (size_t input = 1; input < graph.nodes[position].inputs.size(); ++input)
      divide_constant(graph, graph.nodes[position], input, gains);
  }
  for (const size_t position : group.readers) {
    Node& node = graph.nodes[position];
    const Channels channels = *channels_of(graph, node);
    Tensor weights = *graph.values[node.inputs[1]].constant;
    const std::span values = weights.values<float>();
    for (size_t output = 0; output < channels.output.channels; ++output)
      channels.for_each_weight(output, [&](size_t index, size_t input) { values[index] *= gains[input]; });
    node.inputs[1] = graph.add_constant(node.name + "/equalised", std::move(weights));
  }
}

}  // namespace hexane
