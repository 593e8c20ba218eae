#include "compiler/quant/mixed_precision/sensitivity.h"

namespace hexane {
namespace {

// What it costs to move and rescale one more byte, in multiplications.
constexpr double kByteCost = 16;

double elements_of(const Value& value) { return static_cast<double>(element_count(value.shape)); }

}  // namespace

Blame::Blame(const Ranges& ranges, const Goal& goal, const Capabilities& capabilities)
    : ranges_(ranges), graph_(ranges.graph()), capabilities_(capabilities) {
  std::vector<ValueId> activations = graph_.inputs;
  for (size_t position = 0; position < graph_.nodes.size(); ++position) {
    const Node& node = graph_.nodes[position];
    activations.insert(activations.end(), node.outputs.begin(), node.outputs.end());
    macs_.push_back(static_cast<double>(graph_.macs(node)));
    const bool has_narrow_operand = channels_of(graph_, node)
                                        ? capabilities.wide_weights
                                        : !capabilities.wide_matmul && multiplies_activations(graph_, node);
    if (has_narrow_operand && ranges.is_finite(node) && !graph_.values[node.inputs[1]].qdq &&
        goal.override_for(node.name) == nullptr)
      weights_.push_back(position);
  }
  std::erase_if(activations, [&](ValueId id) { return !is_activation(graph_.values[id]) || !ranges.is_finite(id); });

  Widening all;
  for (const ValueId id : activations) all.values.insert(graph_.values[id].name);
  const Widths narrow(graph_, ranges.flow(), ranges.hints(), goal, {}, capabilities);
  const Widths wide(graph_, ranges.flow(), ranges.hints(), goal, all, capabilities);
  for (const ValueId id : activations) {
    const auto reads_wider = [&](size_t position) { return wide.nodes[position] > narrow.nodes[position]; };
    if (wide.values[id] > narrow.values[id] || (wide.values[id] == 16 && !graph_.values[ranges.flow().leader[id]].qdq &&
                                                std::ranges::any_of(ranges.flow().readers[id], reads_wider)))
      values_[ranges.flow().leader[id]].push_back(id);
  }
}

// A node's cost doubles with its input's width; and with its output's too, if the two must be the same.
Step& Blame::value_step(ValueId leader, Steps& steps) const {
  const std::vector<ValueId>& members = values_.at(leader);
  Step& step = steps["value " + graph_.values[members.front()].name];
  for (const ValueId id : members) {
    step.widening.values.insert(graph_.values[id].name);
    step.cost += kByteCost * elements_of(graph_.values[id]);
    for (const size_t position : ranges_.flow().readers[id]) step.cost += macs_[position];
    const std::optional<size_t> producer = ranges_.flow().producer[id];
    if (!capabilities_.mixes_widths && producer) step.cost += macs_[*producer];
  }
  return step;
}

Step& Blame::weights_step(size_t position, Steps& steps) const {
  const Node& node = graph_.nodes[position];
  Step& step = steps["weights " + node.name];
  step.widening.weights.insert(node.name);
  step.widening.values.insert(graph_.values[node.inputs[0]].name);
  if (!channels_of(graph_, node)) step.widening.values.insert(graph_.values[node.inputs[1]].name);
  step.cost += 2 * macs_[position] + kByteCost * elements_of(graph_.values[node.inputs[1]]);
  return step;
}

void Blame::add_steps(const Encoded& narrow, const Parts& parts, std::vector<Values> starts, size_t stretch_count,
                      Steps& steps) const {
  std::map<ValueId, Suspect> values;
  for (const auto& [leader, members] : values_) {
    const ValueId first = graph_.values[leader].constant ? members.front() : leader;
    const std::vector<size_t>& readers = ranges_.flow().readers[first];
    const size_t position = ranges_.flow().producer[first].value_or(readers.empty() ? 0 : readers.front());
    values.emplace(first, Suspect{position, ranges_.relative_noise(leader, 8), &value_step(leader, steps)});
  }
  std::map<ValueId, Suspect> weights;  // by their node's output
  for (const size_t position : weights_) {
    // Weights are put on the same footing as the rounding of their output.
    const Node& node = graph_.nodes[position];
    const ValueId output = node.outputs[0];
    const double step = ranges_.encoding(output, 8).scale();
    const double coarseness = channels_of(graph_, node) ? narrow.weight_noise[position] / (step * step / 12) *
                                                              ranges_.relative_noise(output, 8)
                                                        : ranges_.relative_noise(node.inputs[1], 8);
    weights.emplace(output, Suspect{position, coarseness, &weights_step(position, steps)});
  }
  if (starts.empty() || graph_.nodes.empty()) return;

  const Stretches stretches(graph_, parts, std::min(stretch_count, graph_.nodes.size()), std::move(starts));
  const auto probe = [&](const std::map<ValueId, Suspect>& suspects, auto round) {
    for (size_t stretch = 0; stretch < stretches.size(); ++stretch) {
      Graph variant = narrow.graph;
      for (Value& value : variant.values) {
        if (!value.constant && !value.qdq) value.encoding.reset();
      }
      std::ranges::copy(graph_.nodes, variant.nodes.begin());
      for (Node& node : variant.nodes) node.quantised = true;

      constexpr double kLeastCoarseness = 1e-12;
      std::vector<const Suspect*> present;
      double coarseness = 0;
      for (const auto& [id, suspect] : suspects) {
        if (stretches.stretch_of(suspect.position) != stretch) continue;
        round(variant, id, suspect.position);
        coarseness += present.emplace_back(&suspect)->coarseness + kLeastCoarseness;
      }
      const double noise = present.empty() ? 0 : stretches.noise(stretch, variant);
      for (const Suspect* suspect : present) {
        suspect->step->blame += noise * (suspect->coarseness + kLeastCoarseness) / coarseness;
        suspect->step->sensitivity = std::max(suspect->step->sensitivity, noise / coarseness);
      }
    }
  };
  probe(values, [&](Graph& variant, ValueId id, size_t) {
    const std::optional<Encoding>& stored = narrow.graph.values[id].encoding;
    variant.values[id].encoding = stored->bits == 8 ? *stored : ranges_.encoding(id, 8);
  });
  probe(weights, [&](Graph& variant, ValueId, size_t position) {
    const Node& node = narrow.graph.nodes[position];
    variant.nodes[position].inputs = node.inputs;
    variant.values[node.inputs[1]].encoding = encoding_read(narrow.graph, node, 1);
  });
}

}  // namespace hexane
